#pragma once

#include <cstdint>
#include <limits>

namespace unbent::kernels {

/// A function of one float that a kernel applies to its results. NaN gives NaN.
struct Activation {
  enum class Kind : uint8_t {
    None,
    Clamp,      ///< min(max(x, alpha), beta)
    LeakyRelu,  ///< x < 0 ? alpha x : x
    Gelu,
    GeluTanh,
    Silu,
    HardSwish,    ///< x clamp(alpha x + beta, 0, 1)
    HardSigmoid,  ///< clamp(alpha x + beta, 0, 1)
    Sigmoid,
    Tanh,
  };

  Kind kind = Kind::None;
  float alpha = 0;
  float beta = 0;

  static constexpr Activation relu() { return {Kind::Clamp, 0, std::numeric_limits<float>::infinity()}; }
  static constexpr Activation hard_swish() { return {Kind::HardSwish, 1.0F / 6, 0.5F}; }

  bool operator==(const Activation&) const = default;
};

/// out[i] = activation(in[i]); `out` may be `in`.
void apply_activation(const Activation& activation, const float* in, float* out, int64_t count);

}  // namespace unbent::kernels
