// GELU, SiLU and hard swish, however their arithmetic is spelled. Each is x times a gate, and each
// gate is a line through one function of a polynomial in x.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/build.h"
#include "ops/map.h"
#include "passes/passes.h"
#include "passes/term.h"

namespace unbent::passes {
namespace {

/// Coefficients, lowest power first.
using Cubic = std::array<double, 4>;

constexpr int kDeepest = 8;

/// Constants are exported as float32.
bool near(double a, double b) { return std::isfinite(b) && std::abs(a - b) <= 1e-6 * std::abs(b); }

/// Floats follow the algebra below only with such constants: not with 0, infinity or NaN, nor where a step
/// overflows or a sum swallows its smaller term.
bool is_ordinary(double constant) { return std::abs(constant) >= 0x1p-8 && std::abs(constant) <= 0x1p8; }

std::optional<Cubic> multiply(const std::optional<Cubic>& a, const std::optional<Cubic>& b) {
  if (!a || !b) return std::nullopt;
  Cubic result{};
  for (size_t i = 0; i < result.size(); ++i) {
    for (size_t j = 0; j < result.size(); ++j) {
      if ((*a)[i] == 0 || (*b)[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += (*a)[i] * (*b)[j];
    }
  }
  return result;
}

/// The term as a polynomial in `x`; if there is no `x` yet, it becomes the first part that is not arithmetic.
std::optional<Cubic> expand(const Term& term, std::optional<Term>& x, int depth = 0) {
  if (x == term) return Cubic{0, 1};
  if (const std::optional<double> literal = term.literal())
    return is_ordinary(*literal) ? std::optional(Cubic{*literal}) : std::nullopt;
  if (depth == kDeepest) return std::nullopt;
  const auto operand = [&](int index) { return expand(term[index], x, depth + 1); };
  const double literal = arity(term.fn()) == 2 ? term[1].literal().value_or(0) : 0;
  if (term.fn() == Fn::Div && is_ordinary(literal)) return multiply(operand(0), Cubic{1 / literal});
  if (term.fn() == Fn::Pow && (literal == 2.0 || literal == 3.0)) {
    const std::optional<Cubic> base = operand(0);
    return multiply(multiply(base, base), literal == 3.0 ? base : Cubic{1});
  }
  if (term.fn() == Fn::Mul || term.fn() == Fn::Add) {
    std::optional<Cubic> left = operand(0);
    const std::optional<Cubic> right = left ? operand(1) : std::nullopt;
    if (term.fn() == Fn::Mul || !left || !right) return multiply(left, right);
    std::ranges::transform(*left, *right, left->begin(), std::plus());
    return left;
  }
  if (x) return std::nullopt;
  x = term;
  return Cubic{0, 1};
}

bool is_polynomial(const Term& term, const Term& x, const Cubic& expected) {
  std::optional<Term> variable = x;
  const std::optional<Cubic> found = expand(term, variable);
  return found && std::ranges::equal(*found, expected, near);
}

/// Whether the term is `top` times the hard sigmoid of x.
bool is_hard_sigmoid(const Term& term, const Term& x, double top) {
  for (const auto& [outer, inner] : {std::pair(Fn::Min, Fn::Max), std::pair(Fn::Max, Fn::Min)}) {
    const auto first = with_literal(term, outer);
    const auto second = first ? with_literal(first->first, inner) : std::nullopt;
    if (!first || !second) continue;
    const auto [low, high] = outer == Fn::Min ? std::pair(second->second, first->second)
                                              : std::pair(first->second, second->second);
    return low == 0 && top > 0 && near(high, top) && is_polynomial(second->first, x, {top / 2, top / 6});
  }
  return false;
}

std::optional<Fn> activation_of(const Term& x, const Term& gate, double scale) {
  if (!is_ordinary(scale)) return std::nullopt;
  std::optional<Term> core;
  const std::optional<Cubic> line = multiply(expand(gate, core), Cubic{scale});
  if (!line || !core) return std::nullopt;
  const auto line_is = [&](const Cubic& expected) { return std::ranges::equal(*line, expected, near); };
  const auto applies = [&](Fn fn, const Cubic& argument) {
    return core->fn() == fn && is_polynomial((*core)[0], x, argument);
  };
  const double root = std::sqrt(2 / std::numbers::pi);
  if (line_is({0.5, 0.5}) && applies(Fn::Erf, {0, 1 / std::numbers::sqrt2})) return Fn::Gelu;
  if (line_is({0.5, 0.5}) && applies(Fn::Tanh, {0, root, 0, 0.044715 * root})) return Fn::GeluTanh;
  if (line_is({0, 1}) && applies(Fn::Sigmoid, {0, 1})) return Fn::Silu;
  if (line_is({0, (*line)[1]}) && is_hard_sigmoid(*core, x, 1 / (*line)[1])) return Fn::HardSwish;
  return std::nullopt;
}

/// Looks for x and its gate among the factors of `scale` times the term.
Value* find_in(Builder& b, const Term& term, double scale) {
  if (const auto scaled = with_literal(term, Fn::Mul)) {
    return with_literal(scaled->first, Fn::Mul) ? nullptr : find_in(b, scaled->first, scale * scaled->second);
  }
  if (const std::optional<double> divisor = term.fn() == Fn::Div ? term[1].literal() : std::nullopt) {
    return term[0].fn() == Fn::Mul && !with_literal(term[0], Fn::Mul) ? find_in(b, term[0], scale / *divisor)
                                                                      : nullptr;
  }
  for (int side = 0; side < 2 && term.fn() == Fn::Mul; ++side) {
    const std::pair<Term, double> plain{term[side], 1};
    for (const auto& [x, factor] : {plain, with_literal(term[side], Fn::Mul).value_or(plain)}) {
      if (x.value() == nullptr || !is_ordinary(factor)) continue;
      if (const std::optional<Fn> fn = activation_of(x, term[1 - side], scale * factor))
        return ops::apply(b, *fn, {x.value()});
    }
  }
  return nullptr;
}

Values find_activation(Builder& b, const Node& node) {
  // In float64, constants that are only near the true ones make another function.
  if (node.as<ops::Map>() == nullptr || node.output()->dtype() != DType::F32) return {};
  Value* found = find_in(b, Term(node.output()), 1);
  return found != nullptr && found->shape() == node.output()->shape() ? Values{found} : Values();
}

}  // namespace

void find_activations(Rewriter& rewriter) { rewriter.apply({{"find activation", find_activation}}); }

}  // namespace unbent::passes
