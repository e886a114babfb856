// The element-wise part of build.h.

#include <algorithm>

#include "base/elements.h"
#include "ops/build.h"
#include "ops/inference.h"
#include "ops/map.h"
#include "ops/step.h"
#include "ops/strided.h"
#include "ops/views.h"

namespace unbent::ops {
namespace {

/// The one number that a value repeats, if its strides or its producer say so.
std::optional<Step> literal_of(const Value* value) {
  if (value->made_by<Expand>() != nullptr) value = value->producer->inputs[0];
  const Tensor* tensor = value->constant();
  if (tensor == nullptr || tensor->dtype() == DType::String || without_repeats(*tensor).count() != 1) {
    return std::nullopt;
  }
  if (is_float(tensor->dtype()))
    return Step{.fn = Fn::Literal, .dtype = tensor->dtype(), .real = real_at(*tensor, 0)};
  return Step{.fn = Fn::Literal, .dtype = tensor->dtype(), .integer = integer_at(*tensor, 0)};
}

/// Whether `others` broadcast to the same sizes with `value` as without it.
bool adds_no_size(const Value* value, const Values& others) {
  for (int axis = -value->rank(); axis < 0; ++axis) {
    const auto has_size = [&](const Value* other) {
      return other != value && other->rank() >= -axis && other->dim(axis) == value->dim(axis);
    };
    if (value->dim(axis) != 1 && std::ranges::none_of(others, has_size)) return false;
  }
  return true;
}

/// The different operands that cannot become literals. At least one stays, if there is any.
Values needed_operands(const Values& operands) {
  Values needed;
  for (Value* operand : operands) {
    if (std::ranges::find(needed, operand) == needed.end()) needed.push_back(operand);
  }
  for (size_t i = needed.size(); i-- > 0 && needed.size() > 1;) {
    if (literal_of(needed[i]) && adds_no_size(needed[i], needed)) std::erase(needed, +needed[i]);
  }
  return needed;
}

std::vector<DType> dtypes_of(const Values& values) {
  std::vector<DType> dtypes;
  for (const Value* value : values) dtypes.push_back(value->dtype());
  return dtypes;
}

}  // namespace

Value* scalar(Builder& b, DType dtype, double value) {
  if (dtype == DType::String) fail("expected a numeric dtype, found {}", dtype);
  return b.constant(from_reals(dtype, {}, std::span(&value, 1)));
}

Value* integer(Builder& b, DType dtype, int64_t value) {
  if (dtype == DType::String) fail("expected a numeric dtype, found {}", dtype);
  return b.constant(from_integers(dtype, {}, std::span(&value, 1)));
}

Value* size_value(Builder& b, const Dim& size, DType dtype) {
  return cast(b, b.size_tensor({size}, {}), dtype);
}

std::optional<double> uniform_value(const Value* value) {
  const Tensor* tensor = value->constant();
  if (tensor == nullptr || tensor->dtype() == DType::String || tensor->count() == 0) return std::nullopt;
  const Tensor distinct = without_repeats(*tensor);
  Cursor cursor(distinct);
  std::array<std::byte, sizeof(int64_t)> element{};
  for (int64_t i = 0; i < distinct.count(); ++i) {
    cursor.read(element.data(), 1);
    if (std::memcmp(element.data(), tensor->data(), size_of(tensor->dtype())) != 0) return std::nullopt;
  }
  return real_at(*tensor, 0);
}

Value* apply(Builder& b, Fn fn, const Values& operands) {
  const std::vector<DType> dtypes = dtypes_of(operands);
  Formula formula;
  for (int i = 0; i < std::ssize(dtypes); ++i) formula.push_back({.dtype = dtypes[i], .args = {i}});
  Step step{.fn = fn, .dtype = result_dtype(fn, dtypes)};
  for (int i = 0; i < arity(fn); ++i) step.args[i] = i;
  formula.push_back(step);
  return map(b, std::move(formula), operands);
}

Value* apply(Builder& b, Fn fn, Value* x, double literal) {
  return apply(b, fn, Values{x, scalar(b, x->dtype(), literal)});
}

Value* apply(Builder& b, Fn fn, double literal, Value* x) {
  return apply(b, fn, Values{scalar(b, x->dtype(), literal), x});
}

Value* map(Builder& b, Formula formula, const Values& operands) {
  check_formula(formula, dtypes_of(operands));
  int rank = 0;
  for (const Value* operand : operands) {
    expect_tensor(operand->fact);
    rank = std::max(rank, operand->rank());
  }
  Values inputs = needed_operands(operands);
  for (Step& step : formula) {
    if (step.fn != Fn::Input) continue;
    const Value* operand = operands[step.args[0]];
    step.args[0] = static_cast<int>(std::ranges::find(inputs, operand) - inputs.begin());
    if (step.args[0] == std::ssize(inputs)) step = literal_of(operand).value();
  }
  for (Value*& input : inputs) input = with_rank(b, input, rank);
  if (inputs.size() == 1 && formula.back().fn == Fn::Input) return inputs[0];
  return b.add(Map(std::move(formula)), inputs);
}

Value* cast(Builder& b, Value* x, DType dtype) {
  expect_tensor(x->fact);
  if (x->dtype() == dtype) return x;
  // Casting what a constant repeats, and not every repeat, keeps it small.
  if (const Tensor* tensor = x->constant();
      tensor != nullptr && without_repeats(*tensor).count() < tensor->count()) {
    return expand(b, cast(b, b.constant(without_repeats(*tensor)), dtype), x->shape());
  }
  return map(b, {{.dtype = x->dtype()}, {.fn = Fn::Cast, .dtype = dtype}}, {x});
}

Value* iota(Builder& b, const Dim& count) { return b.add(Iota(count), {}); }

}  // namespace unbent::ops
