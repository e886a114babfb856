// Division, comparison and choice, simplified where that can be proved.

#include <algorithm>
#include <numeric>

#include "sym/node.h"

namespace unbent {
namespace {

using Kind = Dim::Kind;

bool is_exact(const Dim& a, const Dim& b) {
  return !DimFactory::may_overflow(a) && !DimFactory::may_overflow(b);
}

bool is_truth(const Dim& dim) { return dim.bounds().low >= 0 && dim.bounds().high <= 1; }

Dim commutative(Kind kind, const Dim& a, const Dim& b) {
  return DimFactory::make(kind, a.digest() > b.digest() ? Dims{a, b} : Dims{b, a});
}

/// Tries to prove `dim >= 0`, by bounds and then by cases over the choices and divisions in it.
bool is_nonnegative(const Dim& dim, int& effort) {
  if (dim.bounds().low >= 0) return true;
  if (dim.bounds().high < 0 || DimFactory::may_overflow(dim)) return false;
  const Polynomial terms = terms_of(dim);
  // The deepest part first: opening it may cancel the others.
  const Monomial* open = nullptr;
  for (const Monomial& term : terms) {
    if (term.factors.size() == 1 &&
        term.factors[0].depth() > (open != nullptr ? open->factors[0].depth() : 0))
      open = &term;
  }
  if (open == nullptr || --effort < 0) return false;

  const Dim& part = open->factors[0];
  const std::span<const Dim> operands = part.operands();
  const Dim scale = open->coefficient;
  const Dim rest = dim - scale * part;
  const auto holds_for = [&](const Dim& value) { return is_nonnegative(rest + scale * value, effort); };
  switch (part.kind()) {
    case Kind::Min:
    case Kind::Max:
      if ((part.kind() == Kind::Max) == (open->coefficient > 0))
        return holds_for(operands[0]) || holds_for(operands[1]);
      return holds_for(operands[0]) && holds_for(operands[1]);
    case Kind::Select:
      return holds_for(operands[1]) && holds_for(operands[2]);
    case Kind::FloorDiv: {
      const Dim& divisor = operands[1];
      if (!divisor.is_constant() || divisor.value() <= 0) return false;
      const Dim multiple = open->coefficient > 0 ? operands[0] - divisor + 1 : operands[0];
      return is_nonnegative(rest * divisor + scale * multiple + divisor - 1, effort);
    }
    default:
      return false;
  }
}

/// Tries to prove `a + gap <= b`, for a gap of 0 or 1.
bool is_at_most(const Dim& a, const Dim& b, int gap = 0) {
  if (a == b) return gap == 0;
  if (gap == 0 ? a.bounds().high <= b.bounds().low : a.bounds().high < b.bounds().low) return true;
  if (a.is_constant() && b.is_constant()) return false;
  const auto picks = [](const Dim& choice, Kind kind, const Dim& operand) {
    return choice.kind() == kind && std::ranges::count(choice.operands(), operand) > 0;
  };
  if (gap == 0 && (picks(a, Kind::Min, b) || picks(b, Kind::Max, a))) return true;
  int effort = 6;
  return is_exact(a, b) && is_nonnegative(b - a - gap, effort);
}

/// Whether `a` may be split by `divisor`: a remainder close to a huge one could overflow in a sum.
bool can_split(const Dim& a, const Dim& divisor) {
  return divisor.is_constant() && divisor.value() > 0 && !DimFactory::may_overflow(a + divisor);
}

/// `a` as `whole * divisor + rest`.
std::pair<Dim, Dim> split_multiples(const Dim& a, int64_t divisor) {
  Polynomial whole;
  Polynomial rest;
  for (Monomial& term : terms_of(a)) {
    const int64_t remainder = apply(Kind::Mod, term.coefficient, divisor);
    if (remainder == 0 || term.factors.empty()) {
      whole.push_back({apply(Kind::FloorDiv, term.coefficient, divisor), term.factors});
      term.coefficient = remainder;
    }
    rest.push_back(std::move(term));
  }
  return {sum_of(std::move(whole)), sum_of(std::move(rest))};
}

Dim divide_by_constant(const Dim& a, int64_t divisor) {
  const auto [whole, rest] = split_multiples(a, divisor);
  if (rest.is_constant()) return whole;
  Polynomial terms = terms_of(rest);
  int64_t common = divisor;
  for (const Monomial& term : terms) {
    if (!term.factors.empty()) common = std::gcd(common, term.coefficient);
  }
  for (Monomial& term : terms) term.coefficient /= common;
  return whole + DimFactory::make(Kind::FloorDiv, {sum_of(std::move(terms)), divisor / common});
}

/// Whether `whole` is, or was broadcast from, `part`.
bool covers(const Dim& whole, const Dim& part, int depth = 4) {
  if (whole == part) return true;
  if (depth == 0 || whole.kind() != Kind::Select || whole.operands()[0] != equal(whole.operands()[2], 1))
    return false;
  return covers(whole.operands()[1], part, depth - 1) || covers(whole.operands()[2], part, depth - 1);
}

}  // namespace

Dim floor_div(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return apply(Kind::FloorDiv, a.value(), b.value());
  if (a == 0 || b == 0 || b == 1 || b == -1) return a * b;
  if (is_exact(a, b)) {
    if (can_split(a, b)) return divide_by_constant(a, b.value());
    if (std::optional<Dim> quotient = exact_quotient(a, b)) return *quotient;
  }
  return DimFactory::make(Kind::FloorDiv, {a, b});
}

Dim ceil_div(const Dim& a, const Dim& b) {
  if (a.is_constant() || !b.is_constant() || b.value() <= 0 || DimFactory::may_overflow(a + b)) {
    return floor_div(a, b) + negate(equal(mod(a, b), 0));
  }
  return floor_div(a + b - 1, b);
}

Dim trunc_div(const Dim& a, const Dim& b) {
  if (a.bounds().low >= 0 && b.bounds().low >= 0) return floor_div(a, b);
  return select(equal(less(a, 0), less(b, 0)), floor_div(a, b), ceil_div(a, b));
}

Dim mod(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return apply(Kind::Mod, a.value(), b.value());
  if (a == 0 || b == 0 || b == 1 || b == -1) return 0;
  if (!is_exact(a, b)) return DimFactory::make(Kind::Mod, {a, b});
  if (exact_quotient(a, b)) return 0;
  const Dim rest = can_split(a, b) ? split_multiples(a, b.value()).second : a;
  return is_at_most(0, rest) && is_at_most(rest, b, 1) ? rest : DimFactory::make(Kind::Mod, {rest, b});
}

Dim min(const Dim& a, const Dim& b) {
  if (is_at_most(a, b)) return a;
  return is_at_most(b, a) ? b : commutative(Kind::Min, a, b);
}

Dim max(const Dim& a, const Dim& b) {
  if (is_at_most(a, b)) return b;
  return is_at_most(b, a) ? a : commutative(Kind::Max, a, b);
}

Dim less(const Dim& a, const Dim& b) {
  if (is_at_most(a, b, 1)) return 1;
  return is_at_most(b, a) ? 0 : DimFactory::make(Kind::Less, {a, b});
}

Dim less_equal(const Dim& a, const Dim& b) { return negate(less(b, a)); }

Dim equal(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  if (a.is_constant() && !b.is_constant()) return equal(b, a);
  if ((a - b).is_constant() || is_at_most(a, b, 1) || is_at_most(b, a, 1)) return 0;
  if (is_truth(a) && b.is_constant()) return b == 1 ? a : 1 - a;
  return commutative(Kind::Equal, a, b);
}

Dim negate(const Dim& truth) { return equal(truth, 0); }
Dim both(const Dim& a, const Dim& b) { return min(a, b); }
Dim either(const Dim& a, const Dim& b) { return max(a, b); }

Dim select(const Dim& truth, const Dim& if_true, const Dim& if_false) {
  if (truth == 0 || if_true == if_false) return if_false;
  if (truth.bounds().low > 0 || truth.bounds().high < 0) return if_true;
  if (is_truth(truth) && if_true == 1 && if_false == 0) return truth;
  if (truth.kind() == Kind::Equal && std::ranges::is_permutation(truth.operands(), Dims{if_true, if_false})) {
    return if_false;
  }
  return DimFactory::make(Kind::Select, {truth, if_true, if_false});
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (b == 1 || covers(a, b)) return a;
  if (a == 1 || covers(b, a)) return b;
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  if (equal(a, 1) == 0) return a;
  if (equal(b, 1) == 0) return b;
  const bool in_order = a.digest() < b.digest();
  const Dim& first = in_order ? a : b;
  return select(equal(first, 1), in_order ? b : a, first);
}

Dim broadcasts(const Dim& a, const Dim& b) {
  if (a == b || a == 1 || b == 1) return 1;
  return either(equal(a, b), either(equal(a, 1), equal(b, 1)));
}

}  // namespace unbent
