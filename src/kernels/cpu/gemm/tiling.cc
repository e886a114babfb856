#include "kernels/cpu/gemm/tiling.h"

#include <algorithm>

#include "base/shape.h"
#include "kernels/cpu/gemm/task_size.h"

namespace unbent::kernels {
namespace {

struct Parts {
  int64_t rows = 1;
  int64_t columns = 1;
};

/// Part `index` of `parts` nearly equal ones starts here; all but the last are multiples of `unit`.
int64_t part_start(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  return index == 0 ? 0 : (index == parts ? size : ceil_div(size, unit) * index / parts * unit);
}

int64_t block_rows(Tiling tiling) {
  if (tiling == Tiling::ShortBlocks) return 8 * kTileRows;
  return tiling == Tiling::TallBlocks ? 64 * kTileRows : 24 * kTileRows;
}

Parts choose_parts(int64_t rows, const PackedMatrix& b, bool rows_are_made, Tiling tiling, int64_t threads) {
  constexpr int64_t kFewestRows = 8 * kTileRows;
  constexpr int64_t kTasksPerThread = 4;
  constexpr int64_t kWorkPerTask = 1 << 17;
  Parts parts{ceil_div(rows, block_rows(tiling))};
  // Reading a weight costs about as much as four products with it.
  const int64_t worthwhile = (rows + 4) * b.depth() * b.columns() / kWorkPerTask;
  if (threads == 1 || worthwhile < 2) return parts;

  const int64_t wanted = worthwhile >= 8 * threads * kTasksPerThread ? threads * kTasksPerThread : threads;
  const int64_t panels = ceil_div(b.columns(), panel_width());
  // Each thread reads all of the operand that is not cut, so that is the smaller one.
  bool by_rows = rows >= b.columns() || (rows_are_made && rows >= kFewestRows * threads) || panels < threads;
  if (tiling == Tiling::ByRows || tiling == Tiling::ByColumns) by_rows = tiling == Tiling::ByRows;
  if (by_rows) {
    const int64_t count = std::max({parts.rows, threads, std::min(wanted, rows / kFewestRows)});
    parts.rows = std::min(round_up(count, threads), ceil_div(rows, kTileRows));
  } else {
    parts.columns =
        std::min(rows_are_made ? threads : round_up(ceil_div(wanted, parts.rows), threads), panels);
  }
  return parts;
}

}  // namespace

void for_each_share(int64_t rows, const PackedMatrix& b, const Epilogue& epilogue, OutputRows out,
                    bool rows_are_made, Tiling tiling, ThreadPool& pool, FunctionRef<void(Share&)> multiply) {
  if (rows == 0 || b.columns() == 0) return;
  const Epilogue simple = epilogue.simplified();
  const int64_t width = panel_width();
  Parts parts = choose_parts(rows, b, rows_are_made, tiling, pool.size());
  parts.columns = bounded_column_parts(parts.columns, ceil_div(rows, parts.rows), b.depth(),
                                       ceil_div(b.columns(), width));
  pool.for_each(parts.rows * parts.columns, [&](int64_t task) {
    const int64_t i = task % parts.rows;
    const int64_t j = task / parts.rows;
    const int64_t row = part_start(rows, kTileRows, parts.rows, i);
    const int64_t column = part_start(b.columns(), width, parts.columns, j);
    const int64_t end = part_start(b.columns(), width, parts.columns, j + 1);
    Share share{row,
                column,
                {.panels = b.panel(column),
                 .panel_stride = b.depth() * width,
                 .rows = part_start(rows, kTileRows, parts.rows, i + 1) - row,
                 .depth = b.depth(),
                 .columns = end - column,
                 .epilogue = simple.from(row, column),
                 .out = out.from(row, column),
                 .next_panel = b.panel(i + 1 < parts.rows ? column : round_up(end, width)),
                 .sums_in_two_sets = rows <= kFewRows}};
    multiply(share);
  });
}

}  // namespace unbent::kernels
