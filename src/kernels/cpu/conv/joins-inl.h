// How pools join cells. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_JOINS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_JOINS_INL_H
#undef UNBENT_JOINS_INL_H
#else
#define UNBENT_JOINS_INL_H
#endif

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// The sum, or the larger, which is NaN if either is.
template <bool kMax>
HWY_INLINE Floats join(Floats result, Floats value) {
  return kMax ? hn::IfThenElse(hn::Eq(value, value), at_least(result, value), value) : result + value;
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
