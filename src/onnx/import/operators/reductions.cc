#include <algorithm>
#include <cmath>

#include "onnx/import/operators/control_flow.h"
#include "onnx/import/operators/reading.h"
#include "ops/movement.h"
#include "ops/norms.h"
#include "ops/numerics.h"

namespace unbent::onnx {
namespace {

using ops::Reduction;
using Axes = std::vector<int>;

/// Takes sorted axes.
Expr without_kept_axes(const Context& c, const Expr& y, const Axes& axes) {
  if (c.flag("keepdims", true)) return y;
  Dims shape = y->shape();
  for (size_t i = axes.size(); i-- > 0;) shape.erase(shape.begin() + axes[i]);
  return y.reshape(std::move(shape));
}

template <Expr (*kReduce)(const Expr&, const Axes&)>
void reduce(Context& c) {
  const Expr x = input(c, 0);
  // PyTorch reduces a scalar along axis 0 or -1 as it does along none.
  Axes axes = axes_of(c, 1, std::max(x->rank(), 1));
  if (x->rank() == 0) axes.clear();
  if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = axes_between(0, x->rank());
  std::sort(axes.begin(), axes.end());
  c.set_output(without_kept_axes(c, kReduce(x, axes).to(x->dtype()), axes));
}

template <Reduction kReduction>
Expr plain(const Expr& x, const Axes& axes) {
  return x.reduce(kReduction, axes);
}

template <Reduction kReduction>
void reduce_bag(Context& c) {
  const Expr x = input(c, 0);
  if (x->rank() != 2 || c.flag("keepdims", true) || axes_of(c, 1, 2) != Axes{0})
    return reduce<plain<kReduction>>(c);
  const Expr is_empty(c.b, ops::size_value(c.b, equal(x->dim(0), 0), DType::Bool));
  c.set_output(where(is_empty, 0, x.reduce(kReduction, {0})).squeeze(0));
}

Expr l1(const Expr& x, const Axes& axes) { return x.apply(Fn::Abs).sum(axes); }
Expr sum_square(const Expr& x, const Axes& axes) { return (x.widened() * x.widened()).sum(axes); }
Expr l2(const Expr& x, const Axes& axes) { return sum_square(x.floated(), axes).apply(Fn::Sqrt); }
Expr log_sum(const Expr& x, const Axes& axes) { return x.floated().sum(axes).apply(Fn::Log); }

Expr log_sum_exp(const Expr& x, const Axes& axes) {
  const Expr largest = x.floated().reduce(Reduction::Max, axes);
  const Expr shift = where(largest.apply(Fn::Abs) < HUGE_VAL, largest, 0);
  return (x.floated() - shift).apply(Fn::Exp).sum(axes).apply(Fn::Log) + shift;
}

Expr position_of(const Expr& x, Reduction reduction, int axis, bool last) {
  return x.with(x.builder().add_all(std::make_shared<ops::ArgReduce>(reduction, axis, last), {x})[1]);
}

template <Reduction kReduction>
void arg_reduce(Context& c) {
  const int axis = axis_of(c, c.input(0)->rank(), 0);
  c.set_output(
      without_kept_axes(c, position_of(input(c, 0), kReduction, axis, c.flag("select_last_index")), {axis}));
}

/// Before opset 13, all the axes from "axis" on count as one.
template <Expr (*kAlong)(const Context&, const Expr&, int axis)>
void along_axis(Context& c) {
  const Expr x = input(c, 0);
  const int axis = axis_of(c, x->rank(), c.opset() < 13 ? 1 : -1);
  if (c.opset() >= 13) return c.set_output(kAlong(c, x, axis));
  const Expr rows = x.reshape(joined(dims_between(x, 0, axis), {product(dims_between(x, axis, x->rank()))}));
  c.set_output(kAlong(c, rows, axis).reshape(x->shape()));
}

template <bool kLogarithm>
Expr softmax(const Context& c, const Expr& x, int axis) {
  return x.with(c.b.add(ops::Softmax(axis, kLogarithm), {x}));
}

/// A comparison fuses and streams, but the positions along a long axis could outweigh the data.
Expr hardmax(const Context& c, const Expr& x, int axis) {
  constexpr int64_t kLongest = 1 << 17;
  const Expr best = position_of(x, Reduction::Max, axis, false);
  if (c.presume(less_equal(x->dim(axis), kLongest))) {
    const Expr positions = counting(c.b, x->dim(axis), axis, x->rank()).to(DType::F32);
    return where(equals(positions, best.to(DType::F32)), ExprOrNumber(1).beside(x), 0);
  }
  const Values operands{zero(c.b, x->dtype()).expand(x->shape()), best,
                        ExprOrNumber(1).beside(x).expand(best->shape())};
  return x.with(c.b.add(ops::ScatterElements(axis, Reduction::None), operands));
}

/// A running sum of Bool is outside the standard, but exporters emit it, and it can only mean a count.
template <Reduction kReduction>
void cumulate(Context& c) {
  const Expr x = input(c, 0);
  const int axis = ops::normal_axis(c.concrete(c.size(1)), x->rank());
  const ops::PrefixScan scan(kReduction, axis, c.flag("exclusive"), c.flag("reverse"));
  c.set_output(c.b.add(scan, {x->dtype() == DType::Bool ? x.to(DType::I64) : x}));
}

void log_cum_sum_exp(Context& c) {
  const Expr x = input(c, 0);
  const int axis = axis_of(c, x->rank(), 0);
  c.set_output(x.with(c.b.add(ops::RunningLogSumExp(), {x.move_axis(axis, -1)})).move_axis(-1, axis));
}

void top_k(Context& c) {
  const int axis = axis_of(c, c.input(0)->rank(), -1);
  const Dim count = c.has_input(1) ? c.size(1) : c.integer("k");
  // Only wide integers have kernels.
  const Expr x = input(c, 0);
  const DType dtype = x->dtype();
  const Expr wide = dtype == DType::U32                       ? x.to(DType::I64)
                    : is_integer(dtype) && size_of(dtype) < 4 ? x.to(DType::I32)
                                                              : x;
  const Values found = c.b.add_all(std::make_shared<ops::TopK>(axis, count, c.flag("largest", true)), {wide});
  c.set_outputs({x.with(found[0]).to(dtype), found[1]});
}

constexpr Operator kTable[] = {
    {"ArgMax", arg_reduce<Reduction::Max>, {1, "axis keepdims select_last_index"}},
    {"ArgMin", arg_reduce<Reduction::Min>, {1, "axis keepdims select_last_index"}},
    {"CumProd", cumulate<Reduction::Product>, {2, "exclusive reverse"}},
    {"CumSum", cumulate<Reduction::Sum>, {2, "exclusive reverse"}},
    {"Hardmax", along_axis<hardmax>, {1, "axis"}},
    {"LogCumSumExp", log_cum_sum_exp, {1, "axis"}},
    {"LogSoftmax", along_axis<softmax<true>>, {1, "axis"}},
    {"ReduceL1", reduce<l1>, {2, "axes keepdims noop_with_empty_axes"}},
    {"ReduceL2", reduce<l2>, {2, "axes keepdims noop_with_empty_axes"}},
    {"ReduceLogSum", reduce<log_sum>, {2, "axes keepdims noop_with_empty_axes"}},
    {"ReduceLogSumExp", reduce<log_sum_exp>, {2, "axes keepdims noop_with_empty_axes"}},
    {"ReduceMax", reduce<plain<Reduction::Max>>, {2, "axes keepdims noop_with_empty_axes"}},
    {"ReduceMean", reduce<plain<Reduction::Mean>>, {2, "axes keepdims noop_with_empty_axes"}},
    {"ReduceMin", reduce<plain<Reduction::Min>>, {2, "axes keepdims noop_with_empty_axes"}},
    {"ReduceProd", reduce<plain<Reduction::Product>>, {2, "axes keepdims noop_with_empty_axes"}},
    {"ReduceSum", reduce<plain<Reduction::Sum>>, {2, "axes keepdims noop_with_empty_axes"}},
    {"ReduceSumSquare", reduce<sum_square>, {2, "axes keepdims noop_with_empty_axes"}},
    {"Softmax", along_axis<softmax<false>>, {1, "axis"}},
    {"TopK", top_k, {2, "axis k largest"}},
};

}  // namespace

Operators reduction_operators() { return kTable; }

void import_bag_reduction(Context& c) {
  c.op_type() == "ReduceMean" ? reduce_bag<Reduction::Mean>(c) : reduce_bag<Reduction::Max>(c);
}

}  // namespace unbent::onnx
