// Products of small integers, by shifts. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_PRODUCT_PORTABLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_PRODUCT_PORTABLE_INL_H
#undef UNBENT_PRODUCT_PORTABLE_INL_H
#else
#define UNBENT_PRODUCT_PORTABLE_INL_H
#endif

#include "kernels/cpu/product/tiles/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// Part `kIndex` of each word, whose parts have kBits bits.
template <int kBits, int kIndex>
HWY_INLINE Ints signed_part(Words words) {
  return hn::ShiftRight<32 - kBits>(hn::ShiftLeft<32 - kBits*(kIndex + 1)>(as_ints(words)));
}

/// Unsigned bytes times signed ones.
struct PortableByteDot {
  template <int kIndex>
  static HWY_INLINE Ints product(Words a, Words b) {
    return hn::And(hn::ShiftRight<8 * kIndex>(as_ints(a)), splat_int(0xff)) * signed_part<8, kIndex>(b);
  }

  static HWY_INLINE Words add(Words a, Words b, Words sum) {
    return as_words(as_ints(sum) + product<0>(a, b) + product<1>(a, b) + product<2>(a, b) + product<3>(a, b));
  }
};

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
