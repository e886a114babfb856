#include "kernels/cpu/product/partition.h"

#include "base/platform/machine.h"

namespace unbent::kernels {
namespace {

// Work is counted in multiplications.

/// Less is not worth a thread.
constexpr int64_t kLeastTaskWork = 1 << 17;
/// Some 10 ms, since cancellation waits for a task.
constexpr int64_t kMostTaskWork = int64_t{1} << 29;
/// What a thread pays to bring an element of either operand into its cache.
constexpr int64_t kFetch = 8;
/// Large products have spare tasks, with which fast threads help slow ones.
constexpr int64_t kTasksPerThread = 4;
/// Fewer rows than this are never made a task only to have a spare one, nor rounded to whole tiles.
constexpr int64_t kTallShare = 48;
constexpr int64_t kShallowestLayer = 1024;

/// Reading a weight costs about as much as four products with it.
int64_t work_of(int64_t rows, int64_t depth, int64_t columns) { return (rows + 4) * depth * columns; }

/// Part `index` of `parts` nearly equal ones; all but the last are multiples of `unit`.
Interval part_of(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  if (parts == 1) return {0, size};
  const int64_t units = ceil_div(size, unit);
  return {units * index / parts * unit, std::min(units * (index + 1) / parts * unit, size)};
}

int64_t block_rows(const Workload& work, Tiling tiling) {
  if (tiling == Tiling::ShortBlocks) return kTallShare;
  if (tiling == Tiling::TallBlocks) return 8 * kTallShare;
  const int64_t cache = cache_sizes().level2;
  if (work.most_rows * work.row_bytes <= cache) return work.most_rows;
  // Below this, reading the weights again for each block would cost more than reading rows from further away.
  return std::clamp(cache / work.row_bytes, std::min(2 * work.fewest_rows, work.most_rows), work.most_rows);
}

/// Threads laid over the result.
struct Grid {
  int64_t down = 1;
  int64_t across = 1;
};

/// The grid whose slowest thread ends first; of equal ones, that with the most rows of threads. Threads that
/// share out rows find them in their own caches at the next product.
Grid best_grid(const Workload& work, int64_t threads) {
  const int64_t panels = ceil_div(work.columns, work.tile_columns);
  const int64_t tiles = ceil_div(work.rows, work.tile_rows);
  Grid best;
  int64_t least = INT64_MAX;
  for (int64_t across = 1; across <= std::min(threads, panels); ++across) {
    const int64_t down = std::min(threads / across, tiles);
    const int64_t rows = ceil_div(work.rows, down);
    const int64_t columns = std::min(ceil_div(panels, across) * work.tile_columns, work.columns);
    const bool hides_weights = work.prepares_rows && rows >= work.fewest_rows;
    const int64_t cost = rows * columns + kFetch * (rows + (hides_weights && across == 1 ? 0 : columns));
    if (cost < least) best = {down, across};
    least = std::min(least, cost);
  }
  return best;
}

}  // namespace

Partition::Partition(const Workload& work, int64_t threads, Tiling tiling) : work_(work) {
  if (work.rows > work.tile_rows) row_parts_ = ceil_div(work.rows, block_rows(work, tiling));
  const int64_t total = work_of(work.rows, work.depth, work.columns);
  if (total < 2 * kLeastTaskWork) return;
  if (threads > 1) share_between(std::min(threads, total / kLeastTaskWork), total / kLeastTaskWork, tiling);
  const int64_t block = work_of(ceil_div(work.rows, row_parts_), work.depth, panels() * work.tile_columns);
  if (block > column_parts_ * kMostTaskWork)
    column_parts_ = std::min(round_up(ceil_div(block, kMostTaskWork), column_parts_), panels());
}

void Partition::share_between(int64_t threads, int64_t worthwhile_tasks, Tiling tiling) {
  const int64_t tiles = ceil_div(work_.rows, work_.tile_rows);
  const Grid grid = tiling == Tiling::ByRows      ? Grid{std::min(threads, tiles), 1}
                    : tiling == Tiling::ByColumns ? Grid{1, std::min(threads, panels())}
                                                  : best_grid(work_, threads);
  const int64_t wanted = worthwhile_tasks >= 8 * threads * kTasksPerThread ? threads * kTasksPerThread : 1;
  if (grid.across == 1)
    row_parts_ = std::max(row_parts_, std::min(wanted, work_.rows / std::max(work_.fewest_rows, kTallShare)));
  row_parts_ = std::min(round_up(row_parts_, grid.down), tiles);
  column_parts_ = grid.across;
  if (grid.across > 1 && !work_.prepares_rows)
    column_parts_ = std::min(round_up(ceil_div(wanted, row_parts_), grid.across), panels());
  if (work_.may_cut_depth && tasks() == tiles * panels())
    layers_ = std::max<int64_t>(1, std::min(threads / tasks(), work_.depth / kShallowestLayer));
}

Share Partition::operator[](int64_t task) const {
  if (tasks() == 1) {
    return {{0, work_.rows},
            {0, work_.columns},
            {0, work_.depth},
            0,
            round_up(work_.columns, work_.tile_columns)};
  }
  const int64_t down = task % row_parts_;
  const int64_t across = task / row_parts_ % column_parts_;
  const int64_t layer = task / row_parts_ / column_parts_;
  const int64_t row_unit = work_.rows >= kTallShare * row_parts_ ? work_.tile_rows : 1;
  const Interval columns = part_of(work_.columns, work_.tile_columns, column_parts_, across);
  return {part_of(work_.rows, row_unit, row_parts_, down), columns, part_of(work_.depth, 1, layers_, layer),
          layer, down + 1 < row_parts_ ? columns.begin : round_up(columns.end, work_.tile_columns)};
}

}  // namespace unbent::kernels
