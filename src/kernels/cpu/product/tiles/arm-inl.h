// Products of small integers with NEON and its extensions. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_PRODUCT_ARM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_PRODUCT_ARM_INL_H
#undef UNBENT_PRODUCT_ARM_INL_H
#else
#define UNBENT_PRODUCT_ARM_INL_H
#endif

#include "kernels/cpu/product/tiles/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_NEON

/// Signed bytes times signed ones. Each product fits 16 bits, though a sum of two may not.
struct Smull {
  static HWY_INLINE Words add(Words a, Words b, Words sum) {
    const int8x16_t x = vreinterpretq_s8_f32(a.raw);
    const int8x16_t y = vreinterpretq_s8_f32(b.raw);
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)));
    const int32x4_t high = vpaddlq_s16(vmull_high_s8(x, y));
    return as_words(as_ints(sum) + Ints(vpaddq_s32(low, high)));
  }
};

// These are assembly, since intrinsics would need every kernel compiled for more targets.

/// Signed bytes times signed ones.
struct Sdot {
  static HWY_INLINE Words add(Words a, Words b, Words sum) {
    asm volatile(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
                 : "+w"(sum.raw)
                 : "w"(a.raw), "w"(b.raw));
    return sum;
  }
};

#endif

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
