// What register tiles share: their order, prefetch, and loads and stores. Include after
// <hwy/foreach_target.h>.

#if defined(UNBENT_GEMM_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_GEMM_TILE_INL_H
#undef UNBENT_GEMM_TILE_INL_H
#else
#define UNBENT_GEMM_TILE_INL_H
#endif

#include <algorithm>

#include "base/shape.h"
#include "kernels/cpu/gemm/block.h"
#include "kernels/cpu/gemm/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

inline constexpr int kPanelVectors = kFloatLanes >= 8 ? 2 : 4;
inline constexpr int64_t kPanelWidth = kPanelVectors * kFloatLanes;
/// Rows of a panel that one turn of a tile's loop takes.
inline constexpr int64_t kDepthStep = 4;
inline constexpr int64_t kStepBytes = kDepthStep * kPanelWidth * sizeof(float);
inline constexpr float kZeros[kPanelWidth] = {};

struct Tile {
  int64_t row;
  int64_t column;
  int64_t columns;
  const float* panel;
  /// As wide as a panel.
  const float* bias;
  /// Weights to fetch for later, and how far each turn moves on in them. They may not exist.
  uintptr_t ahead;
  int64_t ahead_step;
};

using TileFunction = void(const Block&, const Tile&);

template <int kRows, int kVectors>
using Sums = Floats[kRows][kVectors];

HWY_INLINE void add_product(Floats a, Floats b, Floats& sum) {
#if HWY_TARGET == HWY_AVX2
  // Left to order these itself, the compiler runs out of registers.
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

template <int kRows, int kVectors, class Visit>
HWY_INLINE void for_each_sum(Visit visit) {
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) {
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) visit(r, v);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void load_sums(const float* row, Sums<kRows, kVectors>& sums) {
  for_each_sum<kRows, kVectors>([&](int r, int v)
                                    HWY_ATTR { sums[r][v] = load_floats(row + v * kFloatLanes); });
}

/// Tiles of few rows are bound by memory, and need all the lines of a turn.
template <int kRows>
HWY_INLINE void prefetch_weights(uintptr_t ahead, int64_t step) {
  constexpr int kLines = kRows <= 3 ? 4 : 1;
  UNBENT_UNROLLED for (int line = 0; line < kLines; ++line) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside any object
    __builtin_prefetch(reinterpret_cast<const void*>(ahead + line * (step / kLines)), 0, 2);
  }
}

template <int kRows>
HWY_INLINE void prefetch_results(const Block& block, const Tile& tile) {
  const Rows other = block.epilogue.residual.data != nullptr ? block.epilogue.residual : block.epilogue.gate;
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r)
      __builtin_prefetch(block.out.row(tile.row + r) + tile.column, 1);
  if (other.data == nullptr) return;
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) __builtin_prefetch(other.row(tile.row + r) + tile.column);
}

template <int kRows, int kVectors>
HWY_INLINE void store_sums(const Block& block, const Tile& tile, Sums<kRows, kVectors>& sums) {
  const Epilogue& epilogue = block.epilogue;
  const OutputRows out{block.out.row(tile.row) + tile.column, block.out.stride};
  const auto store = [&](OutputRows to) HWY_ATTR {
    for_each_sum<kRows, kVectors>([&](int r, int v)
                                      HWY_ATTR { store_floats(sums[r][v], to.row(r) + v * kFloatLanes); });
  };
  if (!epilogue.is_simple() || tile.columns != kVectors * kFloatLanes) {
    HWY_ALIGN float spilled[kRows * kPanelWidth];
    store({spilled, kPanelWidth});
    HWY_NAMESPACE::finish_rows(epilogue.from(tile.row, tile.column), {spilled, kPanelWidth}, kRows,
                               tile.columns, out);
    return;
  }
  if (epilogue.residual.data != nullptr) {
    const Rows residual = epilogue.residual.from(tile.row, tile.column);
    for_each_sum<kRows, kVectors>(
        [&](int r, int v) HWY_ATTR { sums[r][v] += load_floats(residual.row(r) + v * kFloatLanes); });
  }
  if (epilogue.clamps()) {
    const Floats low = splat(epilogue.low);
    const Floats high = splat(epilogue.high);
    for_each_sum<kRows, kVectors>([&](int r, int v)
                                      HWY_ATTR { sums[r][v] = at_most(at_least(sums[r][v], low), high); });
  }
  store(out);
}

/// Calls multiply(tile, rows) down each panel in turn. The tiles
/// of one panel share the fetching of the next. Their heights are even, so none is needlessly thin.
template <class Multiply>
HWY_INLINE void for_each_tile(const Block& block, Multiply multiply) {
  constexpr int64_t kStreamDistance = 2048;
  const int64_t tiles = ceil_div(block.rows, kTileRows);
  const int64_t height = block.rows / tiles;
  const int64_t taller = block.rows % tiles;
  const int64_t turns = block.depth / kDepthStep;
  float last_bias[kPanelWidth] = {};
  Tile tile{.panel = block.panels, .ahead_step = ceil_div(kStepBytes, tiles)};
  for (; tile.column < block.columns; tile.column += kPanelWidth, tile.panel += block.panel_stride) {
    tile.columns = std::min(kPanelWidth, block.columns - tile.column);
    tile.bias = block.epilogue.bias == nullptr ? kZeros : block.epilogue.bias + tile.column;
    if (tile.columns < kPanelWidth)
      tile.bias = std::copy_n(tile.bias, tile.columns, last_bias) - tile.columns;
    const bool last = tile.column + kPanelWidth >= block.columns;
    tile.ahead = reinterpret_cast<uintptr_t>(last ? block.next_panel : tile.panel + block.panel_stride);
    if (tiles == 1) tile.ahead = reinterpret_cast<uintptr_t>(tile.panel) + kStreamDistance;
    tile.row = 0;
    for (int64_t index = 0; index < tiles; ++index) {
      const int64_t rows = height + (index < taller ? 1 : 0);
      multiply(tile, rows);
      tile.row += rows;
      tile.ahead += turns * tile.ahead_step;
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
