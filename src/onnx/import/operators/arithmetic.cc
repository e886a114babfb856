#include <cmath>

#include "onnx/import/inputs.h"
#include "onnx/import/operators/reading.h"

namespace unbent::onnx {
namespace {

template <Fn kFn>
void unary(Context& c) {
  c.set_output(input(c, 0).apply(kFn));
}

/// Before opset 7, "axis" may say where the second operand's axes lie among those of the first.
Expr second_operand(const Context& c) {
  if (!c.flag("broadcast") || !c.has("axis")) return input(c, 1);
  const int rank = c.input(0)->rank();
  return input(c, 1).placed(axis_of(c, rank, 0), rank);
}

template <Fn kFn>
void binary(Context& c) {
  c.set_output(combine(kFn, input(c, 0), second_operand(c)));
}

template <Fn kFn>
void swapped(Context& c) {
  c.set_output(combine(kFn, second_operand(c), input(c, 0)));
}

/// The next of many operands. Each unnamed size would nest the result's size one choice deeper, so
/// after the first few they are expanded to it, under a guard.
Expr next_operand(const Context& c, const Expr& result, size_t index) {
  constexpr int kShallow = 4;
  const Expr next = input(c, index);
  Dims shape = next->shape();
  for (int axis = -std::min(next->rank(), result->rank()); axis < 0; ++axis) {
    const Dim& whole = result->dim(axis);
    Dim& size = shape.end()[axis];
    if (whole.depth() <= kShallow || size.is_constant() || size == whole) continue;
    if (c.presume(either(equal(size, 1), equal(size, whole)))) {
      size = whole;
    } else if (whole.depth() > kDeepestInStage) {
      throw Undecidable{"it broadcasts too many computed sizes"};
    }
  }
  return next.expand(std::move(shape));
}

template <Fn kFn>
void variadic(Context& c) {
  Expr result = input(c, 0);
  for (size_t i = 1; i < c.input_count(); ++i) result = combine(kFn, result, next_operand(c, result, i));
  c.set_output(result);
}

void mean(Context& c) {
  Expr sum = input(c, 0).widened();
  for (size_t i = 1; i < c.input_count(); ++i) sum = sum + next_operand(c, sum, i).widened();
  c.set_output((sum / static_cast<double>(c.input_count())).to(c.input(0)->dtype()));
}

void power(Context& c) {
  Expr base = input(c, 0);
  const Expr exponent = second_operand(c);
  if (base->dtype() != exponent->dtype())
    base = is_float(exponent->dtype()) ? base.floated() : base.widened();
  c.set_output(combine(Fn::Pow, base, exponent.to(base->dtype())).to(c.input(0)->dtype()));
}

void modulo(Context& c) {
  c.set_output(combine(c.flag("fmod") ? Fn::Rem : Fn::Mod, input(c, 0), input(c, 1)));
}

void bit_shift(Context& c) {
  const bool left = choice(c, "direction", {"LEFT", "RIGHT"}) == "LEFT";
  c.set_output(combine(left ? Fn::ShiftLeft : Fn::ShiftRight, input(c, 0), input(c, 1)));
}

void reciprocal(Context& c) { c.set_output(1.0 / input(c, 0)); }

void error_function(Context& c) {
  const Expr x = input(c, 0);
  c.set_output((is_integer(x->dtype()) ? x.floated() : x).apply(Fn::Erf).to(x->dtype()));
}

/// This form does not cancel near zero.
void exp_minus_one(Context& c) {
  const Expr x = input(c, 0).widened();
  c.set_output(((x * 0.5).apply(Fn::Tanh) * (x.apply(Fn::Exp) + 1)).to(c.input(0)->dtype()));
}

/// Near zero, log(1 + x) is 2 atanh(x / (2 + x)), which does not round x away.
void log_one_plus(Context& c) {
  const Expr x = input(c, 0).widened();
  const Expr near_zero = (x / (x + 2)).apply(Fn::Atanh) * 2;
  c.set_output(where(x.apply(Fn::Abs) < 0.5, near_zero, (x + 1).apply(Fn::Log)).to(c.input(0)->dtype()));
}

void is_infinite(Context& c) {
  const Expr x = input(c, 0).widened();
  const bool positive = c.flag("detect_positive", true);
  const bool negative = c.flag("detect_negative", true);
  if (!positive && !negative) return c.set_output(zero(c.b, DType::Bool).expand(x->shape()));
  c.set_output(positive && negative ? equals(x.apply(Fn::Abs), HUGE_VAL)
                                    : equals(x, positive ? HUGE_VAL : -HUGE_VAL));
}

void choose(Context& c) { c.set_output(where(input(c, 0), input(c, 1), input(c, 2))); }

void clip(Context& c) {
  Expr x = input(c, 0);
  if (c.has("min")) x = maximum(x, c.real("min"));
  if (c.has_input(1)) x = maximum(x, scalar_input(c, 1));
  if (c.has("max")) x = minimum(x, c.real("max"));
  if (c.has_input(2)) x = minimum(x, scalar_input(c, 2));
  c.set_output(x);
}

constexpr Operator kTable[] = {
    {"Abs", unary<Fn::Abs>},
    {"Acos", unary<Fn::Acos>},
    {"Acosh", unary<Fn::Acosh>},
    {"Add", binary<Fn::Add>, {2, "axis broadcast"}},
    {"Add", binary<Fn::Add>, {2}, 7},
    {"And", binary<Fn::And>, {2, "axis broadcast"}},
    {"And", binary<Fn::And>, {2}, 7},
    {"Asin", unary<Fn::Asin>},
    {"Asinh", unary<Fn::Asinh>},
    {"Atan", unary<Fn::Atan>},
    {"Atanh", unary<Fn::Atanh>},
    {"BitShift", bit_shift, {2, "direction"}},
    {"BitwiseAnd", binary<Fn::And>, {2}},
    {"BitwiseNot", unary<Fn::Not>},
    {"BitwiseOr", binary<Fn::Or>, {2}},
    {"BitwiseXor", binary<Fn::Xor>, {2}},
    {"Ceil", unary<Fn::Ceil>},
    {"Clip", clip, {3, "max min"}},
    {"Cos", unary<Fn::Cos>},
    {"Cosh", unary<Fn::Cosh>},
    {"Div", binary<Fn::Div>, {2, "axis broadcast"}},
    {"Div", binary<Fn::Div>, {2}, 7},
    {"Equal", binary<Fn::Equal>, {2, "axis broadcast"}},
    {"Equal", binary<Fn::Equal>, {2}, 7},
    {"Erf", error_function},
    {"Exp", unary<Fn::Exp>},
    {"Expm1", exp_minus_one},
    {"Floor", unary<Fn::Floor>},
    {"Greater", swapped<Fn::Less>, {2, "axis broadcast"}},
    {"Greater", swapped<Fn::Less>, {2}, 7},
    {"GreaterOrEqual", swapped<Fn::LessEqual>, {2}},
    {"IsInf", is_infinite, {1, "detect_negative detect_positive"}},
    {"IsNaN", unary<Fn::IsNan>},
    {"Less", binary<Fn::Less>, {2, "axis broadcast"}},
    {"Less", binary<Fn::Less>, {2}, 7},
    {"LessOrEqual", binary<Fn::LessEqual>, {2}},
    {"Log", unary<Fn::Log>},
    {"Log1p", log_one_plus},
    {"Max", variadic<Fn::Max>, {kAnyNumber}},
    {"Mean", mean, {kAnyNumber}},
    {"Min", variadic<Fn::Min>, {kAnyNumber}},
    {"Mod", modulo, {2, "fmod"}},
    {"Mul", binary<Fn::Mul>, {2, "axis broadcast"}},
    {"Mul", binary<Fn::Mul>, {2}, 7},
    {"Neg", unary<Fn::Neg>},
    {"Not", unary<Fn::Not>},
    {"Or", binary<Fn::Or>, {2, "axis broadcast"}},
    {"Or", binary<Fn::Or>, {2}, 7},
    {"Pow", power, {2, "axis broadcast"}},
    {"Pow", power, {2}, 7},
    {"Reciprocal", reciprocal},
    {"Round", unary<Fn::Round>},
    {"Sigmoid", unary<Fn::Sigmoid>},
    {"Sign", unary<Fn::Sign>},
    {"Sin", unary<Fn::Sin>},
    {"Sinh", unary<Fn::Sinh>},
    {"Softplus", unary<Fn::Softplus>},
    {"Sqrt", unary<Fn::Sqrt>},
    {"Sub", binary<Fn::Sub>, {2, "axis broadcast"}},
    {"Sub", binary<Fn::Sub>, {2}, 7},
    {"Sum", variadic<Fn::Add>, {kAnyNumber}},
    {"Tan", unary<Fn::Tan>},
    {"Tanh", unary<Fn::Tanh>},
    {"Where", choose, {3}},
    {"Xor", binary<Fn::Xor>, {2, "axis broadcast"}},
    {"Xor", binary<Fn::Xor>, {2}, 7},
};

}  // namespace

Operators arithmetic_operators() { return kTable; }

}  // namespace unbent::onnx
