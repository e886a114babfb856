#pragma once

#include "onnx/import/operators/reading.h"
#include "ops/attention.h"

// What the attention operators share. Heads are [batch, heads, length, width].

namespace unbent::onnx {

/// From [batch, length, heads * width].
Expr split_heads(const Expr& x, int64_t heads);
Expr merge_heads(const Expr& x);

/// The input at `past`, if present, followed by `fresh`.
Expr after_past(const Context& c, size_t past, const Expr& fresh);

/// 0 where `keep` holds, else `fill`.
Expr bias_from(const Expr& keep, DType dtype, double fill);

Expr soft_cap(const Expr& scores, float cap);

/// Turns heads by angles [batch, length, pairs].
Expr rotate(const Expr& heads, const Expr& cosines, const Expr& sines, bool interleaved);

/// Collects the operands of an ops::Attention, in float32 or wider.
class MultiHead {
 public:
  /// Keys and values may have fewer heads than queries. A `scale` of 0 means 1 / sqrt(width).
  MultiHead(const Expr& q, const Expr& k, const Expr& v, float scale);

  DType dtype() const { return inputs_[0]->dtype(); }
  void add_bias(const Expr& bias);
  /// Makes each product cap * tanh(product / cap), if `cap` is positive.
  void cap_products(float cap);

  Expr attend() const { return narrowed(b_.add(op, inputs_)); }

  // The stages apart, for operators that change or give out the scores.
  Expr products() const { return {b_, op.products(b_, inputs_)}; }
  Expr masked(const Expr& products) const { return {b_, op.masked(b_, products, inputs_)}; }
  Expr weights(const Expr& scores) const { return {b_, op.weights(b_, scores)}; }
  Expr mix(const Expr& weights) const { return narrowed(weights.to(dtype()).matmul(inputs_[2])); }

  ops::Attention op;

 private:
  Expr narrowed(Value* value) const { return Expr(b_, value).to(result_); }

  Builder& b_;
  DType result_;
  Values inputs_;
};

}  // namespace unbent::onnx
