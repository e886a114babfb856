// On a small image, Winograd's weights take longer to fetch than to use. Made afresh from the plain ones, a
// few at a time in the first cache, they cost a quarter of the traffic and no memory.

#include <algorithm>

#include "base/memory.h"
#include "base/shape.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/winograd_fresh.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/conv/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

constexpr int kSpan = 6;
/// Input channels whose weights, for one row of cells, stay in the first cache.
constexpr int64_t kDepth = 32;
constexpr int64_t kCellFloats = kDepth * kPanelWidth;
constexpr int64_t kCellStride = kCellFloats + kPanelWidth;

/// `taps` has a row for each of the nine. The compiler drops the arithmetic of the other rows of cells.
template <int kCellRow>
HWY_NOINLINE void transform_row(Rows taps, int64_t floats, float* cells) {
  for (int64_t at = 0; at < floats; at += kFloatLanes) {
    Floats halfway[3];
    Floats made[kSpan];
    UNBENT_UNROLLED for (int x = 0; x < 3; ++x) {
      const Floats column[] = {load_floats(taps.row(x) + at), load_floats(taps.row(3 + x) + at),
                               load_floats(taps.row(6 + x) + at)};
      Transforms<4>::weights(column, made);
      halfway[x] = made[kCellRow];
    }
    Transforms<4>::weights(halfway, made);
    UNBENT_UNROLLED for (int x = 0; x < kSpan; ++x) store_floats(made[x], cells + x * kCellStride + at);
  }
}

/// Each cell asks for its share of the weights that come next. They may not exist.
HWY_INLINE void fetch_share(uintptr_t next, int64_t tap_bytes, int cell) {
  constexpr int64_t kShareBytes = kCellFloats * sizeof(float) / 4;
  for (int64_t at = 0; at < kShareBytes; at += kAlignment) {
    prefetch(next + cell / 4 * tap_bytes + cell % 4 * kShareBytes + at);
  }
}

}  // namespace

void multiply_fresh(Rows inputs, int64_t squares, int64_t channels, const float* panel, OutputRows products) {
  constexpr decltype(&transform_row<0>) kTransforms[] = {transform_row<0>, transform_row<1>,
                                                         transform_row<2>, transform_row<3>,
                                                         transform_row<4>, transform_row<5>};
  static const Tile& tile = strided_tile(kPanelWidth);
  HWY_ALIGN float cells[kSpan * kCellStride];
  const int64_t tap_floats = channels * kPanelWidth;
  const Heights heights(squares, tile.rows);
  float ones[kPanelWidth];
  std::ranges::fill(ones, 1.0F);
  Strip strip;
  for (int64_t first = 0; first < channels; first += kDepth) {
    const int64_t depth = std::min(kDepth, channels - first);
    const int64_t next = first + depth < channels ? (first + depth) * kPanelWidth : 9 * tap_floats;
    strip.depth = depth;
    strip.kept = first == 0 ? nullptr : ones;
    for (int cell = 0; cell < kSpan * kSpan; ++cell) {
      if (cell % kSpan == 0)
        kTransforms[cell / kSpan]({panel + first * kPanelWidth, tap_floats}, depth * kPanelWidth, cells);
      fetch_share(reinterpret_cast<uintptr_t>(panel + next), tap_floats * int64_t{sizeof(float)}, cell);
      strip.a = as_bytes(Rows{inputs.row(cell) + first, channels});
      strip.panel = reinterpret_cast<const std::byte*>(cells + cell % kSpan * kCellStride);
      strip.to = products.from(0, cell * kPanelWidth);
      tile.multiply(heights, strip);
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
