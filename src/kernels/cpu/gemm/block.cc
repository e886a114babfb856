#include "kernels/cpu/gemm/block.h"

#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/gemm/packed_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/block.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

template <int kRows, int kVectors>
HWY_INLINE void add_outer_product(const float* const (&a)[kRows], int64_t k, const float* b,
                                  Sums<kRows, kVectors>& sums) {
  Floats weights[kVectors];
  UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = load_floats(b + v * kFloatLanes);
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) {
    const Floats value = splat(a[r][k]);
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) add_product(value, weights[v], sums[r][v]);
  }
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const Block& block, const Tile& tile) {
  // A tile with few sums would wait for each one's latency, so it keeps several sets of them.
  constexpr int kSets = kRows * kVectors <= 2 ? 4 : (kRows * kVectors <= 6 ? 2 : 1);
  Sums<kRows, kVectors> sums[kSets];
  UNBENT_UNROLLED for (int set = 1; set < kSets; ++set) load_sums(kZeros, sums[set]);
  load_sums(tile.bias, sums[0]);
  prefetch_results<kRows>(block, tile);

  const float* a[kRows];
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = block.a.row(tile.row + r);
  const float* b = tile.panel;
  uintptr_t ahead = tile.ahead;
  const int64_t ahead_step = tile.ahead_step;
  const int64_t depth = block.depth;
  int64_t k = 0;
  for (; k + kDepthStep <= depth; k += kDepthStep, b += kDepthStep * kPanelWidth, ahead += ahead_step) {
    prefetch_weights<kRows>(ahead, ahead_step);
    UNBENT_UNROLLED for (int step = 0; step < kDepthStep; ++step) {
      add_outer_product(a, k + step, b + step * kPanelWidth, sums[step % kSets]);
    }
  }
  for (; k < depth; ++k, b += kPanelWidth) add_outer_product(a, k, b, sums[0]);

  UNBENT_UNROLLED for (int set = 1; set < kSets; ++set) {
    for_each_sum<kRows, kVectors>([&](int r, int v) HWY_ATTR { sums[0][r][v] += sums[set][r][v]; });
  }
  store_sums(block, tile, sums[0]);
}

template <int kVectors>
constexpr TileFunction* kTiles[kTileRows] = {multiply_tile<1, kVectors>, multiply_tile<2, kVectors>,
                                             multiply_tile<3, kVectors>, multiply_tile<4, kVectors>,
                                             multiply_tile<5, kVectors>, multiply_tile<6, kVectors>};

}  // namespace

int64_t panel_width() { return kPanelWidth; }

void multiply_block(const Block& block) {
  for_each_tile(block, [&](const Tile& tile, int64_t rows) HWY_ATTR {
    (tile.columns > kPanelWidth / 2 ? kTiles<kPanelVectors> : kTiles<kPanelVectors / 2>)[rows - 1](block,
                                                                                                   tile);
  });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

int64_t panel_width() {
  static const int64_t width = UNBENT_DISPATCH(panel_width)();
  return width;
}

void multiply_block(const Block& block) { UNBENT_DISPATCH(multiply_block)(block); }

}  // namespace unbent::kernels
#endif
