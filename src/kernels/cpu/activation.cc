#include "kernels/cpu/activation.h"

#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/activation.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

void activate_span(const Activation& activation, const float* in, float* out, int64_t count) {
  if (activation.kind == Activation::Kind::None && in == out) return;
  with_activation(activation, [=](auto function) HWY_ATTR { transform_floats(in, out, count, function); });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void apply_activation(const Activation& activation, const float* in, float* out, int64_t count) {
  UNBENT_DISPATCH(activate_span)(activation, in, out, count);
}

}  // namespace unbent::kernels
#endif
