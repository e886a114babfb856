// Sums and products, kept as sums of terms.

#include <algorithm>

#include "sym/node.h"

namespace unbent {
namespace {

using Kind = Dim::Kind;

/// Past these, a product is left unexpanded, so that repeated squaring cannot blow up.
constexpr size_t kMostTerms = 64;
constexpr size_t kMostFactors = 16;

bool factor_before(const Dim& a, const Dim& b) { return a.digest() < b.digest(); }

/// By degree, then factor by factor: an order that multiplication keeps.
bool term_before(const Monomial& a, const Monomial& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, factor_before);
}

Monomial term_of(const Dim& dim) {
  if (dim.is_constant()) return {dim.value(), {}};
  if (dim.kind() != Kind::Product || dim.operands().size() > kMostFactors) return {1, {dim}};
  const std::span<const Dim> operands = dim.operands();
  if (!operands[0].is_constant()) return {1, {operands.begin(), operands.end()}};
  return {operands[0].value(), {operands.begin() + 1, operands.end()}};
}

Dim dim_of(Monomial term) {
  if (term.factors.empty()) return term.coefficient;
  if (term.coefficient != 1) term.factors.insert(term.factors.begin(), term.coefficient);
  return term.factors.size() == 1 ? term.factors[0]
                                  : DimFactory::make(Kind::Product, std::move(term.factors));
}

Monomial multiply(const Monomial& a, const Monomial& b) {
  Monomial result{apply(Kind::Product, a.coefficient, b.coefficient), {}};
  std::ranges::merge(a.factors, b.factors, std::back_inserter(result.factors), factor_before);
  return result;
}

}  // namespace

Polynomial terms_of(const Dim& dim) {
  Polynomial terms;
  if (dim.kind() == Kind::Sum) {
    for (const Dim& operand : dim.operands()) terms.push_back(term_of(operand));
  } else if (dim != 0) {
    terms.push_back(term_of(dim));
  }
  return terms;
}

Dim sum_of(Polynomial terms) {
  std::ranges::sort(terms, term_before);
  Dims operands;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (i + 1 < terms.size() && terms[i].factors == terms[i + 1].factors) {
      terms[i + 1].coefficient = apply(Kind::Sum, terms[i].coefficient, terms[i + 1].coefficient);
    } else if (terms[i].coefficient != 0) {
      operands.push_back(dim_of(std::move(terms[i])));
    }
  }
  if (operands.size() < 2) return operands.empty() ? 0 : operands[0];
  return DimFactory::make(Kind::Sum, std::move(operands));
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return apply(Kind::Sum, a.value(), b.value());
  if (a == 0 || b == 0) return a == 0 ? b : a;
  Polynomial terms = terms_of(a);
  for (Monomial& term : terms_of(b)) terms.push_back(std::move(term));
  return sum_of(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return apply(Kind::Product, a.value(), b.value());
  if (a == 1 || b == 1) return a == 1 ? b : a;
  const Polynomial left = terms_of(a);
  const Polynomial right = terms_of(b);
  if (!a.is_constant() && !b.is_constant() && left.size() * right.size() > kMostTerms) {
    return DimFactory::make(Kind::Product, {std::min(a, b, factor_before), std::max(b, a, factor_before)});
  }
  Polynomial terms;
  for (const Monomial& x : left) {
    for (const Monomial& y : right) terms.push_back(multiply(x, y));
  }
  return sum_of(std::move(terms));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a == b ? 0 : a + -b; }

Dim sum(std::span<const Dim> dims) {
  Polynomial terms;
  for (const Dim& dim : dims) std::ranges::move(terms_of(dim), std::back_inserter(terms));
  return sum_of(std::move(terms));
}

Dim product(std::span<const Dim> dims) {
  Dim fixed = 1;
  Dim rest = 1;
  for (const Dim& dim : dims) {
    Dim& part = dim.is_constant() ? fixed : rest;
    part = part * dim;
  }
  return fixed * rest;
}

std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  const Monomial divisor = terms_of(b).front();
  Dim quotient = 0;
  Dim rest = a;
  for (size_t step = 0; step < kMostTerms && rest != 0; ++step) {
    const Monomial leading = terms_of(rest).front();
    if (apply(Kind::Mod, leading.coefficient, divisor.coefficient) != 0 ||
        !std::ranges::includes(leading.factors, divisor.factors, factor_before)) {
      break;
    }
    Monomial term{apply(Kind::FloorDiv, leading.coefficient, divisor.coefficient), {}};
    std::ranges::set_difference(leading.factors, divisor.factors, std::back_inserter(term.factors),
                                factor_before);
    const Dim part = dim_of(std::move(term));
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

}  // namespace unbent
