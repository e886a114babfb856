#include "ops/norms.h"

#include <algorithm>
#include <array>

#include "ir/storable.h"
#include "ops/expr.h"
#include "ops/inference.h"

namespace unbent::ops {
namespace {

Value* at_least_float32(Builder& b, Value* x) {
  return x->dtype() == DType::F64 ? x : cast(b, x, DType::F32);
}

/// The logarithm of the sum of `powers`, the largest of which is 1. Summed with it, small ones would be lost.
Expr log_of_total(const Expr& shifted, const Expr& powers, int axis) {
  const Expr is_peak = equals(shifted, 0);
  const Expr excess = where(is_peak, 0, powers).sum({axis}) + (is_peak.to(powers->dtype()).sum({axis}) - 1);
  const Expr total = excess + 1;
  return total.apply(Fn::Log) + (excess - (total - 1)) / total;
}

}  // namespace

Facts Softmax::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_floats(in[0]);
  expect_axis(axis, rank_of(in[0]));
  return {tensor_fact(in[0].dtype, in[0].shape)};
}

Values Softmax::decompose(Builder& b, const Values& inputs) const {
  Value* x = at_least_float32(b, inputs[0]);
  Value* shifted = apply(b, Fn::Sub, {x, reduce(b, Reduction::Max, x, {axis})});
  Value* powers = apply(b, Fn::Exp, {shifted});
  Value* result = logarithm ? apply(b, Fn::Sub, {shifted, log_of_total({b, shifted}, {b, powers}, axis)})
                            : apply(b, Fn::Div, {powers, reduce(b, Reduction::Sum, powers, {axis})});
  return {cast(b, result, inputs[0]->dtype())};
}

int Softmax::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const {
  return output_axis == axis ? kMixed : output_axis;
}

OpPtr Softmax::permuted(const Values& /*inputs*/, std::span<const int> order) const {
  return std::make_shared<Softmax>(permuted_axis(order, axis), logarithm);
}

Facts Norm::infer(Inference& in) const {
  expect_tensors(in, 3);
  expect_floats(in[0]);
  expect_axes(axes, rank_of(in[0]));
  for (const size_t input : {1, 2}) {
    const std::string_view what = input == 1 ? "the scale" : "the bias";
    expect_dtype(in[input], in[0].dtype, what);
    expect_rank(in[input], rank_of(in[0]), what);
    for (size_t axis = 0; axis < in[0].shape.size(); ++axis) {
      const Check check = expand_check(in[input].shape[axis], in[0].shape[axis]);
      if (check.condition == 1) continue;
      in.require(check.condition, fmt::format("expected a size of 1 or {{}} for {}, found {{}}", what),
                 check.sizes);
    }
  }
  return {tensor_fact(in[0].dtype, in[0].shape)};
}

Values Norm::decompose(Builder& b, const Values& inputs) const {
  Value* x = at_least_float32(b, inputs[0]);
  if (kind == NormKind::Layer) x = apply(b, Fn::Sub, {x, reduce(b, Reduction::Mean, x, axes)});
  Value* squares = apply(b, Fn::Mul, {x, x});
  Value* size =
      kind == NormKind::L2
          ? apply(b, Fn::Max, apply(b, Fn::Sqrt, {reduce(b, Reduction::Sum, squares, axes)}), epsilon)
          : apply(b, Fn::Sqrt, {apply(b, Fn::Add, reduce(b, Reduction::Mean, squares, axes), epsilon)});
  // Expanding keeps the result's sizes those of x, where broadcasting would make new expressions.
  const auto factor = [&](size_t input) {
    Dims shape = x->shape();
    for (int axis = 0; axis < x->rank(); ++axis) {
      if (inputs[input]->dim(axis) == 1) shape[axis] = 1;
    }
    return expand(b, at_least_float32(b, inputs[input]), std::move(shape));
  };
  Value* scaled = apply(b, Fn::Mul, {apply(b, Fn::Div, {x, size}), factor(1)});
  return {cast(b, apply(b, Fn::Add, {scaled, factor(2)}), inputs[0]->dtype())};
}

int Norm::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const {
  return std::ranges::binary_search(axes, output_axis) ? kMixed : output_axis;
}

OpPtr Norm::permuted(const Values& /*inputs*/, std::span<const int> order) const {
  return std::make_shared<Norm>(kind, permuted_axes(order, axes), epsilon);
}

const Storable kStorable{Softmax(0), Norm(NormKind::L2, {}, 0)};

}  // namespace unbent::ops
