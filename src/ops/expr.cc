#include "ops/expr.h"

#include <algorithm>

#include "ops/keys.h"
#include "ops/movement.h"

namespace unbent::ops {
namespace {

const Expr& either_expr(const ExprOrNumber& left, const ExprOrNumber& right) {
  const Expr* expr = left.expr() != nullptr ? left.expr() : right.expr();
  UNBENT_CHECK(expr != nullptr);
  return *expr;
}

}  // namespace

Expr Expr::convert(Fn fn, DType dtype) const {
  if (dtype == value_->dtype()) return *this;
  return with(
      ops::map(*b_, {{.fn = Fn::Input, .dtype = value_->dtype()}, {.fn = fn, .dtype = dtype}}, {value_}));
}

Expr Expr::widened() const {
  return is_float(value_->dtype()) && size_of(value_->dtype()) < 4 ? to(DType::F32) : *this;
}

Expr Expr::floated() const {
  if (size_of(value_->dtype()) < 4) return to(DType::F32);
  return is_integer(value_->dtype()) ? to(DType::F64) : *this;
}

Expr Expr::placed(int axis, int rank) const {
  if (axis < 0 || axis + value_->rank() > rank) {
    fail("shape {} does not fit at axis {} of rank {}", to_string(value_->shape()), axis, rank);
  }
  Dims shape(rank, 1);
  std::copy(value_->shape().begin(), value_->shape().end(), shape.begin() + axis);
  return reshape(std::move(shape));
}

Expr Expr::pad(int axis, const Dim& before, const Dim& after) const {
  Dims befores(value_->rank());
  Dims afters(value_->rank());
  axis = ops::normal_axis(axis, value_->rank());
  befores[axis] = before;
  afters[axis] = after;
  return with(ops::pad(*b_, value_, std::move(befores), std::move(afters), zero(*b_, value_->dtype())));
}

Expr ExprOrNumber::beside(const Expr& other) const {
  if (expr() != nullptr) return *expr();
  Builder& b = other.builder();
  if (const auto* number = std::get_if<double>(&held_)) return {b, ops::scalar(b, other->dtype(), *number)};
  return {b, ops::size_value(b, std::get<Dim>(held_), other->dtype())};
}

Expr combine(Fn fn, const ExprOrNumber& left, const ExprOrNumber& right) {
  const Expr& x = either_expr(left, right);
  return x.with(ops::apply(x.builder(), fn, {left.beside(x), right.beside(x)}));
}

Expr where(const Expr& condition, const ExprOrNumber& left, const ExprOrNumber& right) {
  const Expr& x = either_expr(left, right);
  return x.with(ops::apply(x.builder(), Fn::Select, {condition, left.beside(x), right.beside(x)}));
}

Dims dims_between(const Value* x, int first, int end) {
  UNBENT_CHECK(0 <= first && first <= end && end <= x->rank());
  return {x->shape().begin() + first, x->shape().begin() + end};
}

Expr counting(Builder& b, const Dim& count, int axis, int rank) {
  return Expr(b, ops::iota(b, count)).placed(axis, rank);
}

Expr zero(Builder& b, DType dtype) { return {b, b.constant(Tensor::zeros(dtype, {}))}; }

Expr stack(Builder& b, const Values& parts, const Dims& shape) {
  Values columns;
  for (Value* part : parts) columns.push_back(Expr(b, part).expand(shape).unsqueeze(-1));
  return {b, ops::concat(b, columns, -1)};
}

Expr true_positions(const Expr& truths) {
  return truths.with(truths.builder().add(ops::NonZero(), {truths})).squeeze(0);
}

Expr find_keys(const Tensor& keys, const Expr& x) {
  return x.with(x.builder().add(ops::FindKeys(keys), {x}));
}

}  // namespace unbent::ops
