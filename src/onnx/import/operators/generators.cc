#include <algorithm>
#include <cmath>

#include "onnx/import/operators/reading.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/progression.h"

// Operators that make a tensor from attributes and sizes.

namespace unbent::onnx {
namespace {

void constant_of_shape(Context& c) {
  const Expr fill = c.has("value") ? Expr(c.b, c.b.constant(c.tensor("value"))) : zero(c.b, DType::F32);
  c.set_output(fill.reshape({}).expand(c.sizes(c.input(0))));
}

void shape(Context& c) {
  const Value* x = c.input(0);
  const int64_t rank = x->rank();
  const auto clamped = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = clamped(c.integer("start", 0));
  const int end = std::max(start, clamped(c.integer("end", rank)));
  c.set_output(c.b.size_tensor(dims_between(x, start, end), {end - start}));
}

void size(Context& c) { c.set_output(c.b.size_tensor({product(c.input(0)->shape())}, {})); }

/// The integer that a float scalar stands for, if it is a whole constant or a converted size. Exporters
/// pass sizes to Range as floats, and its length should stay provably equal to them.
std::optional<Dim> whole_number(const Value* x) {
  constexpr double kExactLimit = 1 << 24;
  if (const auto value = ops::uniform_value(x)) {
    if (*value != std::floor(*value) || std::abs(*value) > kExactLimit) return std::nullopt;
    return static_cast<int64_t>(*value);
  }
  const auto* map = x->made_by<ops::Map>();
  if (map == nullptr || map->formula.size() != 2 || map->formula[1].fn != Fn::Cast) return std::nullopt;
  const auto& contents = x->producer->inputs[0]->fact.contents;
  if (!contents || contents->size() != 1 || size_of(x->dtype()) < 4) return std::nullopt;
  return contents->front();
}

Expr whole_range(Builder& b, const Dim& start, const Dim& limit, const Dim& delta) {
  b.require(negate(equal(delta, 0)), "the step of a range must not be 0");
  const Dim count = max(ceil_div(limit - start, delta), 0);
  if (!delta.is_constant())
    return {b, b.add(ops::Progression(count), {ops::size_value(b, start), ops::size_value(b, delta)})};
  // Passes and streams follow positions that are spelled so.
  Expr steps = counting(b, count);
  if (delta != 1) steps = steps * delta;
  return start == 0 ? steps : steps + start;
}

void range(Context& c) {
  const DType dtype = c.input(0)->dtype();
  // Only com.microsoft's Range may leave it out.
  const Expr given = c.has_input(2) || c.opset() >= 11 ? input(c, 2) : ExprOrNumber(1).beside(input(c, 0));
  if (is_integer(dtype))
    return c.set_output(whole_range(c.b, c.size(c.input(0)), c.size(1), c.size(given)).to(dtype));
  const auto whole_start = whole_number(c.input(0));
  const auto whole_limit = whole_number(c.input(1));
  const auto whole_delta = whole_number(given);
  if (whole_start && whole_limit && whole_delta) {
    return c.set_output(whole_range(c.b, *whole_start, *whole_limit, *whole_delta).to(dtype));
  }
  const Expr start = scalar_input(c, 0).widened();
  const Expr delta = (c.has_input(2) ? scalar_input(c, 2) : given).widened();
  const Expr steps = (scalar_input(c, 1).widened() - start).to(DType::F64) / delta.to(DType::F64);
  const Dim count = max(c.size(steps.apply(Fn::Ceil).to(DType::I64)), 0);
  c.set_output(start.with(c.b.add(ops::Progression(count), {start, delta})).to(dtype));
}

void eye_like(Context& c) {
  const Expr x = input(c, 0, 2);
  const DType dtype = c.dtype("dtype", x->dtype());
  const int64_t k = std::clamp(c.integer("k", 0), -ops::kMaxAmount, ops::kMaxAmount);
  // A row that the diagonal misses writes a zero.
  const Expr diagonal = counting(c.b, select(less(0, x->dim(1)), x->dim(0), 0), 0, 2) + k;
  const Expr column = clamp(diagonal, 0, x->dim(1) - 1);
  c.set_output(c.b.add(ops::ScatterElements(1, ops::Reduction::None),
                       {zero(c.b, dtype).expand(x->shape()), column, equals(column, diagonal).to(dtype)}));
}

void one_hot(Context& c) {
  const int rank = c.input(0)->rank() + 1;
  const int axis = axis_of(c, rank, -1);
  const Dim depth = c.size(input(c, 1).to(DType::I64));
  const Expr indices = input(c, 0).to(DType::I64).unsqueeze(axis);
  const Expr values = input(c, 2).reshape({2});
  const Expr hot = equals(where(indices < 0, indices + depth, indices), counting(c.b, depth, axis, rank));
  c.set_output(where(hot, values.at(0, 1), values.at(0, 0)));
}

constexpr Operator kTable[] = {
    {"ConstantOfShape", constant_of_shape, {1, "value"}},
    {"EyeLike", eye_like, {1, "dtype k"}},
    {"OneHot", one_hot, {3, "axis"}},
    {"Range", range, {3}},
    {"Shape", shape, {1, "end start"}},
    {"Size", size},
};

}  // namespace

Operators generator_operators() { return kTable; }

}  // namespace unbent::onnx
