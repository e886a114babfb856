#include "base/check.h"
#include "ops/step.h"

namespace unbent::ops {
namespace {

bool accepts(Fn fn, DType dtype) {
  using enum Fn;
  if (fn == Equal || fn == Select) return true;
  if (dtype == DType::String) return false;
  if (fn == Not || fn == And || fn == Or || fn == Xor) return !is_float(dtype);
  if (fn == ShiftLeft || fn == ShiftRight) return is_integer(dtype);
  return dtype != DType::Bool || fn == Min || fn == Max || fn == Less || fn == LessEqual;
}

void check_cast(const Step& step, DType from) {
  const bool has_strings = from == DType::String || step.dtype == DType::String;
  if (has_strings || (step.fn == Fn::Bitcast && size_of(from) != size_of(step.dtype))) {
    fail("cannot {} {} to {}", name_of(step.fn), from, step.dtype);
  }
}

}  // namespace

DType result_dtype(Fn fn, std::span<const DType> operands) {
  if (std::ssize(operands) != arity(fn) || fn <= Fn::Bitcast) {
    fail("cannot apply {} to {} operands", name_of(fn), operands.size());
  }
  if (fn == Fn::Select) {
    if (operands[0] != DType::Bool) fail("expected a bool condition, found {}", operands[0]);
    operands = operands.subspan(1);
  }
  const DType dtype = operands.front();
  if (operands.back() != dtype) {
    fail("expected operands of one dtype for {}, found {} and {}", name_of(fn), dtype, operands.back());
  }
  if (!accepts(fn, dtype)) fail("{} does not take {}", name_of(fn), dtype);
  const bool asks = fn == Fn::IsNan || fn == Fn::Equal || fn == Fn::Less || fn == Fn::LessEqual;
  return asks ? DType::Bool : dtype;
}

void check_formula(const Formula& formula, std::span<const DType> inputs) {
  UNBENT_CHECK(!formula.empty());
  for (int index = 0; index < std::ssize(formula); ++index) {
    const Step& step = formula[index];
    std::array<DType, 3> operands{};
    for (int i = 0; i < arity(step.fn); ++i) {
      UNBENT_CHECK(step.args[i] >= 0 && step.args[i] < index);
      operands[i] = formula[step.args[i]].dtype;
    }
    if (step.fn == Fn::Input) {
      UNBENT_CHECK(step.args[0] >= 0 && step.args[0] < std::ssize(inputs));
      const DType found = inputs[step.args[0]];
      if (found != step.dtype) fail("expected {} for operand {}, found {}", step.dtype, step.args[0], found);
    } else if (step.fn == Fn::Literal) {
      if (step.dtype == DType::String) fail("expected a numeric literal, found a string");
    } else if (step.fn <= Fn::Bitcast) {
      check_cast(step, operands[0]);
    } else {
      const DType result = result_dtype(step.fn, std::span(operands).first(arity(step.fn)));
      if (result != step.dtype) fail("expected {} from {}, found {}", step.dtype, name_of(step.fn), result);
    }
  }
}

}  // namespace unbent::ops
