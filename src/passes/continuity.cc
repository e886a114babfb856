#include "passes/continuity.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/elements.h"
#include "ops/map.h"
#include "ops/step.h"
#include "passes/term.h"

namespace unbent::passes {
namespace {

/// How far a term is followed into the Maps that make it.
constexpr int kDeepest = 8;

/// A number that the term is never below.
double lower_bound(const Term& term, int depth = 0) {
  if (const std::optional<double> literal = term.literal()) return *literal;
  if (depth == kDeepest) return -HUGE_VAL;
  const auto of = [&](int operand) { return lower_bound(term[operand], depth + 1); };
  switch (term.fn()) {
    case Fn::Abs:
    case Fn::Exp:
    case Fn::Sigmoid:
    case Fn::Softplus:
      return 0;
    case Fn::Sqrt:
      return std::sqrt(std::max(of(0), 0.0));
    case Fn::Mul:
      return term[0] == term[1] ? 0 : -HUGE_VAL;
    case Fn::Add:
      return of(0) + of(1);
    case Fn::Max:
      return std::max(of(0), of(1));
    default:
      return -HUGE_VAL;
  }
}

/// As the divisor of x / (1 + |x|) is, and not that of x / (count + 1e-8).
bool is_far_from_zero(const Term& term) { return lower_bound(term) >= 0.5; }

/// Whether adding it rounds an ordinary number coarsely, as in the idiom x + 12582912 - 12582912.
bool is_coarse(const Term& addend) {
  return std::abs(addend.literal().value_or(0)) >= (bits_of(addend.dtype()) == 16 ? 0x1p7 : 0x1p12);
}

double computed(Fn fn, double first, double second) {
  const Formula formula{{.fn = Fn::Literal, .dtype = DType::F64, .real = first},
                        {.fn = Fn::Literal, .dtype = DType::F64, .real = second},
                        {.fn = fn, .dtype = DType::F64, .args = {0, 1}}};
  std::array<ops::StepBlock, 3> blocks{};
  for (size_t i = 0; i < formula.size(); ++i) ops::run_step(formula, i, blocks, 1);
  double result = 0;
  std::memcpy(&result, blocks.back().data(), sizeof(result));
  return result;
}

/// What the term is where `x` is `point`, if that can be told.
std::optional<double> value_at(const Term& term, const Term& x, double point, int depth = 0) {
  if (term == x) return point;
  const int operands = arity(term.fn());
  if (operands == 0) return term.literal();
  if (depth == kDeepest || operands > 2 || !is_float(term.dtype()) || term.fn() == Fn::Bitcast)
    return std::nullopt;
  const std::optional<double> first = value_at(term[0], x, point, depth + 1);
  if (term.fn() == Fn::Cast || term.fn() == Fn::CastUnsaturated) return first;
  const std::optional<double> second = operands == 2 ? value_at(term[1], x, point, depth + 1) : first;
  // Whatever a PRelu's slopes are.
  if (term.fn() == Fn::Mul && (first == 0.0 || second == 0.0)) return 0.0;
  return first && second ? std::optional(computed(term.fn(), *first, *second)) : std::nullopt;
}

/// Whether a comparison with a number only chooses between curves that meet there, as in a leaky ReLU or an
/// ELU.
bool is_only_a_bend(const Term& comparison) {
  const int side = comparison[1].literal() ? 0 : 1;
  const std::optional<double> point = comparison[1 - side].literal();
  if (!point || !std::isfinite(*point) || comparison.value() == nullptr) return false;
  return std::ranges::all_of(comparison.value()->users, [&](const Node* user) {
    if (user->as<ops::Map>() == nullptr) return false;
    const Term choice(user->output());
    if (choice.fn() != Fn::Select || choice[0] != comparison) return false;
    const std::optional<double> left = value_at(choice[1], comparison[side], *point);
    const std::optional<double> right = value_at(choice[2], comparison[side], *point);
    return left && right && std::abs(*left - *right) <= 1e-7 * std::abs(*point);
  });
}

bool jumps_in(const Term& step, int operand) {
  using enum Fn;
  // clang-format off
  switch (step.fn()) {
    case Neg: case Abs: case Exp: case Erf: case Tanh: case Sigmoid: case Softplus: case Gelu: case GeluTanh:
    case Silu: case HardSwish: case Sin: case Cos: case Atan: case Sinh: case Cosh: case Asinh: case Mul:
    case Min: case Max: case Select:
    // Rounding neither makes a NaN nor hides one.
    case IsNan:
      return false;
    case Cast: case CastUnsaturated: return !is_float(step.dtype()) || bits_of(step.dtype()) < 16;
    case Add: case Sub: return is_coarse(step[1 - operand]);
    case Sqrt: case Log: return !is_far_from_zero(step[0]);
    case Div: return operand == 1 && !is_far_from_zero(step[1]);
    case Pow: {
      const double power = step[1].literal().value_or(0);
      return !(power >= 1 && power == std::floor(power)) && !is_far_from_zero(step[0]);
    }
    case Less: case LessEqual: return !is_only_a_bend(step);
    default: return true;
  }
  // clang-format on
}

void visit_operands(const Term& step, bool jumps_later, FunctionRef<void(const Value*)> visit) {
  for (int i = 0; i < arity(step.fn()); ++i) {
    const Term operand = step[i];
    const bool jumps = is_float(operand.dtype()) && (jumps_later || jumps_in(step, i));
    if (operand.value() == nullptr) {
      visit_operands(operand, jumps, visit);
    } else if (jumps) {
      visit(operand.value());
    }
  }
}

}  // namespace

void for_each_jumping_operand(const Node& map, FunctionRef<void(const Value*)> visit) {
  visit_operands(Term(map.output()), false, visit);
}

}  // namespace unbent::passes
