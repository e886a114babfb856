#include "backends/cpu/row_tiles.h"

#include <algorithm>

#include "base/platform/machine.h"
#include "base/shape.h"
#include "kernels/cpu/target.h"

namespace unbent::cpu {
namespace {

/// A tile this tall keeps a product near its peak on any core.
constexpr int64_t kAmpleTile = 48;
constexpr int64_t kTallestTile = 384;
/// A meeting of the threads takes about as long as fetching this many elements.
constexpr double kBarrierElements = 8192;

bool short_tiles_win(const ChainWork& work, int64_t rows, int64_t threads, const Core& core) {
  // Times are in multiplications.
  const auto fetch = static_cast<double>(core.balance);
  const auto through_weights = [&](int64_t height) {
    return static_cast<double>(work.weights) * static_cast<double>(std::max(height, core.balance));
  };
  const double part = 1.0 / static_cast<double>(threads);
  const double exchanged = static_cast<double>(rows * work.depths) * (1 - part);
  const double by_tiles = through_weights(ceil_div(rows, threads)) + fetch * kBarrierElements;
  const double by_columns = through_weights(rows) * part +
                            fetch * (exchanged + static_cast<double>(work.stages) * kBarrierElements);
  // A stage that is too small to share starts no job.
  return by_tiles < std::min(by_columns, through_weights(rows));
}

}  // namespace

Core this_core() {
  const bool is_wide = kernels::active_target().vectors == kernels::Vectors::Avx512;
  return {.balance = is_wide ? 40 : 24, .level2_bytes = cache_sizes().level2};
}

int64_t count_row_tiles(const ChainWork& work, int64_t rows, int64_t threads, const Core& core) {
  if (rows < kAmpleTile * threads && !short_tiles_win(work, rows, threads, core)) return 0;
  // The weights pass through the rest of the cache.
  const int64_t tile_bytes = core.level2_bytes / 4;
  const int64_t height = std::clamp(tile_bytes / (work.widest * 4), 2 * kAmpleTile, kTallestTile);
  return round_up(ceil_div(rows, height), threads);
}

}  // namespace unbent::cpu
