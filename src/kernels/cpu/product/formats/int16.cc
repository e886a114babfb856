#include "kernels/cpu/product/formats/int16.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/check.h"
#include "kernels/cpu/product/formats/int16_rounding.h"
#include "kernels/cpu/product/resolution.h"
#include "kernels/cpu/target.h"

namespace unbent::kernels {

bool Int16Weights::pays_off(int64_t depth, int64_t columns) {
  // Smaller products spend the gain on rounding their rows; deeper ones round too coarsely.
  constexpr int64_t kSmallest = 64;
  constexpr int64_t kDeepest = 8192;
  return has_avx(active_target()) && depth >= kSmallest && depth <= kDeepest && columns >= kSmallest;
}

Int16Weights::Int16Weights(const Float32Weights& exact, const Tile& tile, ThreadPool& pool)
    : PackedWeights(exact.depth(), exact.columns()),
      tile_(&tile),
      exact_(exact),
      balance_(input_gains(exact, pool)) {
  UNBENT_CHECK(tile.columns == Float32Weights::panel_width());
  balance_.resize(round_up(depth(), tile.columns));
  // With the largest near 1, balanced inputs stay in range.
  const float largest = std::ranges::max(balance_);
  for (float& norm : balance_) norm /= largest;
}

std::optional<Int16Weights> Int16Weights::round(const Float32Weights& exact, ThreadPool& pool,
                                                const Tile& tile) {
  Int16Weights weights(exact, tile, pool);
  if (!std::ranges::all_of(weights.balance_, [](float norm) { return std::isfinite(norm); }))
    return std::nullopt;
  std::atomic<bool> missed{false};
  const auto write = [&](int64_t first, int64_t /*count*/, OutputRows panel) {
    if (!round_panel(exact.floats(first), exact.depth(), weights.balance_.data(), panel.data,
                     panel.row(weights.words())))
      missed = true;
  };
  weights.pairs_ = Float32Weights(write, weights.words() + 1, exact.columns(), pool);
  return missed ? std::nullopt : std::optional(std::move(weights));
}

Method Int16Weights::method(const LeftOperand& /*a*/, int64_t /*rows*/) const {
  constexpr int64_t kFewestRows = 48;
  constexpr int64_t kMostRows = 144;
  // Half a panel's width is a vector or more, which keeps the next row aligned after this one's scale.
  return {.tile = tile_,
          .fewest_rows = kFewestRows,
          .most_rows = kMostRows,
          .row_room = (words() + tile_->columns / 2) * kWordBytes,
          .exact = &exact_};
}

int64_t Int16Weights::prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                                   int64_t* refused) const {
  int64_t count = 0;
  with_float_rows(a, rows, depth(), [&](Rows floats) {
    count = round_rows(floats, rows.size(), depth(), balance_.data(), as_rows_of<float>(to), refused);
  });
  return count;
}

}  // namespace unbent::kernels
