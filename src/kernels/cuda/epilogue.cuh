#pragma once

// What follows the sums of a product or a convolution.

#include "kernels/cuda/functions.cuh"

namespace unbent::cuda {

UNBENT_INLINE float clamp(float x, const float (&range)[2]) { return fn_min(fn_max(x, range[0]), range[1]); }

/// With erfc from Abramowitz and Stegun's 7.1.26, whose error of 1.5e-7 is far under that of a float16.
UNBENT_INLINE float gelu_for_half(float x) {
  const float z = fabsf(x) * 0.70710678F;
  const float t = fast_reciprocal(fmaf(0.3275911F, z, 1));
  const float series = fmaf(
      fmaf(fmaf(fmaf(1.061405429F, t, -1.453152027F), t, 1.421413741F), t, -0.284496736F), t, 0.254829592F);
  const float tail = 0.5F * t * series * fast_exp(-z * z);
  return x * (x < 0 ? tail : 1 - tail);
}

template <EpilogueForm F>
UNBENT_INLINE float activate(const Epilogue& e, float x) {
  if constexpr (F.activation == F.kClamp) return clamp(x, e.bounds);
  if constexpr (F.activation == F.kLeaky) return x < 0 ? x * e.slope : x;
  if constexpr (F.activation == F.kGelu) return F.is_rounded ? gelu_for_half(x) : fn_gelu(x);
  if constexpr (F.activation == F.kGeluTanh) return fn_gelu_tanh(x);
  if constexpr (F.activation == F.kSilu) return fn_silu(x);
  if constexpr (F.activation == F.kHardSwish) return fn_hard_swish(x);
  if constexpr (F.activation == F.kSigmoid) return fn_sigmoid(x);
  if constexpr (F.activation == F.kTanh) return fn_tanh(x);
  return x;
}

/// `position` is that of the first sum in the dense result.
template <EpilogueForm F, int kCount>
UNBENT_INLINE Pack<kCount> finished(const Epilogue& e, Pack<kCount> y, i64 position, i64 column) {
  const auto apply = [&](const float* operand, bool multiplies) {
    const Pack<kCount> x = load_pack<kCount, true>(operand);
    repeat<kCount>([&](int i) { y.at[i] = multiplies ? y.at[i] * x.at[i] : y.at[i] + x.at[i]; });
  };
  if constexpr (F.has_scale) apply(e.scale + column, true);
  if constexpr (F.has_bias) apply(e.bias + column, false);
  repeat<kCount>([&](int i) { y.at[i] = activate<F>(e, y.at[i]); });
  if constexpr (F.has_gate) apply(e.gate + position, true);
  if constexpr (F.has_residual) apply(e.residual + position, false);
  if constexpr (F.clamps) repeat<kCount>([&](int i) { y.at[i] = clamp(y.at[i], e.clamp); });
  return y;
}

/// For the sums of a library. A thread takes a pack.
template <FinishForm F>
UNBENT_INLINE void finish(const Finish& a) {
  const i64 first = F.pack * grid_thread();
  if (first >= a.count) return;
  const Pack<F.pack> sums = load_pack<F.pack, true>(static_cast<const Stored<F.sums>*>(a.sums) + first);
  store_pack(static_cast<Stored<F.out>*>(a.out) + first,
             finished<F.epilogue>(a.epilogue, sums, first, static_cast<u64>(first) % F.columns));
}

}  // namespace unbent::cuda
