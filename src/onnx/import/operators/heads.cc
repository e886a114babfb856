#include "onnx/import/operators/heads.h"

#include <cmath>

#include "ops/views.h"

namespace unbent::onnx {
namespace {

/// Each head serves a run of adjacent queries' heads.
Expr repeat_heads(const Expr& x, const Dim& heads) {
  const Dim& own = x->dim(1);
  if (own == heads || own == 1) return x;
  const Dim group = floor_div(heads, own);
  x.builder().require(equal(group * own, heads), "{} heads of queries cannot share {} of keys or values",
                      {heads, own});
  return x.unsqueeze(2)
      .expand({x->dim(0), own, group, x->dim(2), x->dim(3)})
      .reshape({x->dim(0), heads, x->dim(2), x->dim(3)});
}

}  // namespace

Expr split_heads(const Expr& x, int64_t heads) {
  x.builder().require(equal(mod(x->dim(2), heads), 0), "a width of {} cannot be split into {} heads",
                      {x->dim(2), heads});
  return x.reshape({x->dim(0), x->dim(1), heads, floor_div(x->dim(2), heads)}).transpose({0, 2, 1, 3});
}

Expr merge_heads(const Expr& x) {
  return x.transpose({0, 2, 1, 3}).reshape({x->dim(0), x->dim(2), x->dim(1) * x->dim(3)});
}

Expr after_past(const Context& c, size_t past, const Expr& fresh) {
  return c.has_input(past) ? fresh.with(ops::concat(c.b, {input(c, past, 4), fresh}, 2)) : fresh;
}

Expr bias_from(const Expr& keep, DType dtype, double fill) {
  return where(keep, zero(keep.builder(), dtype), fill);
}

Expr soft_cap(const Expr& scores, float cap) { return (scores / cap).apply(Fn::Tanh) * cap; }

Expr rotate(const Expr& heads, const Expr& cosines, const Expr& sines, bool interleaved) {
  // In the order of memory: heads that are split from a projection have the length before them.
  const int axis = heads->made_by<ops::Transpose>() != nullptr ? 2 : 1;
  const std::vector<int> order = {0, axis, 3 - axis, 3};
  const Values inputs = {heads.transpose(order).widened(), cosines.unsqueeze(axis).widened(),
                         sines.unsqueeze(axis).widened()};
  return heads.with(heads.builder().add(ops::Rotary(interleaved), inputs))
      .to(heads->dtype())
      .transpose(order);
}

MultiHead::MultiHead(const Expr& q, const Expr& k, const Expr& v, float scale)
    : b_(q.builder()), result_(q->dtype()) {
  if (!is_float(result_)) fail("expected queries of floats, found {}", result_);
  const DType wide = q.widened()->dtype();
  const Expr factor = scale != 0 ? q.with(ops::scalar(b_, wide, scale))
                                 : 1 / q.with(ops::size_value(b_, q->dim(3), wide)).apply(Fn::Sqrt);
  inputs_ = {q.to(wide), repeat_heads(k.to(wide), q->dim(1)), repeat_heads(v.to(wide), q->dim(1)),
             factor.with_rank(4)};
}

void MultiHead::cap_products(float cap) {
  if (!(cap > 0)) return;
  if (!std::isnormal(cap)) fail("expected a finite soft cap, found {}", cap);
  op.soft_cap = cap;
  inputs_[3] = Expr(b_, inputs_[3]) / cap;
}

void MultiHead::add_bias(const Expr& bias) {
  if (bias->rank() > 4) fail("expected a mask of rank 4 or less, found {}", to_string(bias->fact));
  inputs_.push_back(bias.to(dtype()).with_rank(4));
  op.replaces.push_back(false);
}

}  // namespace unbent::onnx
