// The kernel of tiles whose panels hold float16 or bfloat16. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_PRODUCT_HALVES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_PRODUCT_HALVES_INL_H
#undef UNBENT_PRODUCT_HALVES_INL_H
#else
#define UNBENT_PRODUCT_HALVES_INL_H
#endif

#include "kernels/cpu/product/tiles/dense-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// Vector `v` of a panel's row, widened exactly.
template <Right kRight>
HWY_INLINE Floats load_halves(const std::byte* row, int v) {
  const std::byte* from = row + v * kFloatLanes * kHalfBytes;
  // Highway's scalar conversion makes inf and NaN finite.
  if constexpr (kRight == Right::Float16 && HWY_TARGET != HWY_SCALAR) {
    const hn::Rebind<hwy::float16_t, FloatTag> halves;
    return hn::PromoteTo(FloatTag(), hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
  } else {
    const hn::Rebind<uint16_t, FloatTag> shorts;
    const Ints bits = hn::PromoteTo(IntTag(), hn::LoadU(shorts, reinterpret_cast<const uint16_t*>(from)));
    const Ints high = hn::ShiftLeft<16>(bits);
    if constexpr (kRight == Right::Bfloat16) return as_words(high);
    const Ints size = hn::And(bits, splat_int(0x7FFF));
    const Floats shifted = as_words(hn::ShiftLeft<13>(size));
    const auto is_finite = hn::RebindMask(FloatTag(), hn::Lt(size, splat_int(0x7C00)));
    return hn::Or(hn::IfThenElse(is_finite, shifted * splat(0x1p112F), hn::Or(shifted, splat(kInfinity))),
                  as_words(hn::And(high, splat_int(INT32_MIN))));
  }
}

template <Right kRight>
struct HalfKernel {
  template <int kPanel, int kRows, int kVectors>
  static HWY_INLINE void multiply(const Strip& strip, RowsOf<const std::byte> a, uintptr_t& ahead,
                                  Sums<kRows, kVectors>& sums) {
    constexpr int64_t kRowBytes = kPanel * kFloatLanes * kHalfBytes;
    SumSets<kRows, kVectors> sets;
    const std::byte* rows[kRows];
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] = a.row(r);
    const std::byte* b = strip.panel;
    int64_t k = 0;
    const auto add_depth = [&](int step) HWY_ATTR {
      Floats weights[kVectors];
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] =
          load_halves<kRight>(b + step * kRowBytes, v);
      sets.add(step, rows, (k + step) * kWordBytes, weights);
    };
    const int64_t depth = strip.depth;
    const int64_t ahead_step = strip.ahead_step;
    for (; k + Tile::kTurn <= depth; k += Tile::kTurn, b += Tile::kTurn * kRowBytes, ahead += ahead_step) {
      fetch_bytes<Tile::kTurn * kRowBytes>(ahead);
      UNBENT_UNROLLED for (int step = 0; step < Tile::kTurn; ++step) add_depth(step);
    }
    for (; k < depth; ++k, b += kRowBytes) add_depth(0);
    for_each_sum(sums, [&](Floats& sum, int r, int v) HWY_ATTR { sum = sets.total(r, v); });
    if (const float* scales = strip.scales)
      for_each_sum(sums,
                   [&](Floats& sum, int, int v) HWY_ATTR { sum *= load_floats(scales + v * kFloatLanes); });
    add_bias(strip.bias, sums);
  }
};

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
