// Activations of vectors and spans. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_ACTIVATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_ACTIVATION_INL_H
#undef UNBENT_ACTIVATION_INL_H
#else
#define UNBENT_ACTIVATION_INL_H
#endif

#include "kernels/cpu/activation.h"
#include "kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// The compiler cannot join it with an addition, which would round once where the model rounds twice.
template <class V>
HWY_INLINE V rounded_product(V a, V b) {
#if HWY_TARGET == HWY_SCALAR
  const volatile auto product = a.raw * b.raw;
  return V(product);
#else
  return hn::MulAdd(a, b, hn::Set(hn::DFromV<V>(), -0.0F));
#endif
}

HWY_INLINE Floats hard_sigmoid(Floats x, Floats alpha, Floats beta) {
  return at_most(at_least(hn::MulAdd(x, alpha, beta), splat(0)), splat(1));
}

/// Calls `use` with the activation as a function of Floats, so that the choice stays out of its loops.
template <class Use>
HWY_INLINE auto with_activation(const Activation& activation, Use use) {
  const Floats alpha = splat(activation.alpha);
  const Floats beta = splat(activation.beta);
  switch (activation.kind) {
    case Activation::Kind::Clamp:
      return use([=](Floats x) HWY_ATTR { return at_most(at_least(x, alpha), beta); });
    case Activation::Kind::LeakyRelu:
      return use([=](Floats x)
                     HWY_ATTR { return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, alpha), x); });
    case Activation::Kind::Gelu:
      return use([](Floats x) HWY_ATTR { return gelu(x); });
    case Activation::Kind::GeluTanh:
      return use([](Floats x) HWY_ATTR { return gelu_tanh(x); });
    case Activation::Kind::Silu:
      return use([](Floats x) HWY_ATTR { return silu(x); });
    case Activation::Kind::HardSwish:
      return use([=](Floats x) HWY_ATTR { return hn::Mul(x, hard_sigmoid(x, alpha, beta)); });
    case Activation::Kind::HardSigmoid:
      return use([=](Floats x) HWY_ATTR { return hard_sigmoid(x, alpha, beta); });
    case Activation::Kind::Sigmoid:
      return use([](Floats x) HWY_ATTR { return sigmoid(x); });
    case Activation::Kind::Tanh:
      return use([](Floats x) HWY_ATTR { return tanh(x); });
    default:
      return use([](Floats x) HWY_ATTR { return x; });
  }
}

HWY_INLINE Floats activate(const Activation& activation, Floats x) {
  return with_activation(activation, [x](auto function) HWY_ATTR { return function(x); });
}

/// out[i] = activation(in[i]); `out` may be `in`. Compiled once, in activation.cc.
void activate_span(const Activation& activation, const float* in, float* out, int64_t count);

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
