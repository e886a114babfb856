#include "passes/batching/range.h"

#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "passes/padding/magnitudes.h"

namespace unbent::passes::batching {
namespace {

/// Past this, a double does not tell one integer from the next.
constexpr double kLargestExact = 0x1p53;

Range truth(bool may_be_false, bool may_be_true) {
  return Range::between(may_be_false ? 0 : 1, may_be_true ? 1 : 0);
}

Range negated(const Range& a) { return {-a.high, -a.low, a.has_nan}; }

Range absolute(const Range& a) {
  return {a.holds(0) ? 0 : std::min(std::abs(a.low), std::abs(a.high)), std::max(-a.low, a.high), a.has_nan};
}

Range sum(const Range& a, const Range& b) {
  const bool cancels =
      (a.low == -kInfinity && b.high == kInfinity) || (a.high == kInfinity && b.low == -kInfinity);
  return cancels ? Range() : Range{a.low + b.low, a.high + b.high, a.has_nan || b.has_nan};
}

Range product(const Range& a, const Range& b) {
  if ((a.holds(0) && b.reaches_infinity()) || (b.holds(0) && a.reaches_infinity())) return {};
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high, a.has_nan || b.has_nan};
}

Range quotient(const Range& a, const Range& b) {
  if (b.holds(0) || (a.reaches_infinity() && b.reaches_infinity())) return {};
  const auto [low, high] = std::minmax({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
  return {low, high, a.has_nan || b.has_nan};
}

Range rising(const Range& a, double (*function)(double)) {
  return {function(a.low), function(a.high), a.has_nan};
}

/// For a function that kernels only approximate.
Range loosened(const Range& a) {
  constexpr double kSlack = 1e-4;
  return {a.low * (a.low < 0 ? 1 + kSlack : 1 - kSlack), a.high * (a.high < 0 ? 1 - kSlack : 1 + kSlack),
          a.has_nan};
}

Range cast(const Range& a, DType from, DType to) {
  if (to == DType::Bool) return truth(a.holds(0), !a.is(0));
  if (!is_float(from) || is_float(to)) return a;
  return rising(a.has_nan ? hull({a.low, a.high, false}, Range::exactly(0)) : a, std::trunc);
}

Range comparison(Fn fn, const Range& a, const Range& b) {
  const bool has_nan = a.has_nan || b.has_nan;
  if (fn == Fn::Less) return truth(has_nan || a.high >= b.low, a.low < b.high);
  if (fn == Fn::LessEqual) return truth(has_nan || a.high > b.low, a.low <= b.high);
  return truth(!a.is_point() || !b.is(a.low), a.low <= b.high && b.low <= a.high);
}

Range logic(Fn fn, const Range& a, const Range& b) {
  if (a.low < 0 || a.high > 1 || b.low < 0 || b.high > 1) return {};
  if (fn == Fn::And) return Range::between(std::min(a.low, b.low), std::min(a.high, b.high));
  if (fn == Fn::Or) return Range::between(std::max(a.low, b.low), std::max(a.high, b.high));
  return absolute(sum(a, negated(b)));
}

/// Before it is held in its dtype.
Range exact_range(const Formula& formula, const Step& step, DType from, const Range& a, const Range& b,
                  const Range& c) {
  const bool has_nan = a.has_nan || b.has_nan;
  switch (step.fn) {
    case Fn::Cast:
    case Fn::CastUnsaturated:
      return cast(a, from, step.dtype);
    case Fn::Neg:
      return negated(a);
    case Fn::Abs:
      return absolute(a);
    case Fn::Floor:
      return rising(a, std::floor);
    case Fn::Ceil:
      return rising(a, std::ceil);
    case Fn::Round:
      return rising(a, std::nearbyint);
    case Fn::Exp:
      return loosened(rising(a, std::exp));
    case Fn::Log:
      return a.low >= 0 ? loosened(rising(a, std::log)) : Range();
    case Fn::Sqrt:
      return a.low >= 0 ? loosened(rising(a, std::sqrt)) : Range();
    case Fn::IsNan:
      return truth(true, a.has_nan);
    case Fn::Not:
      return from == DType::Bool ? Range::between(1 - a.high, 1 - a.low) : Range();
    case Fn::Add:
      return sum(a, b);
    case Fn::Sub:
      return sum(a, negated(b));
    case Fn::Mul:
      return product(a, b);
    case Fn::Div:
      return is_float(from) ? quotient(a, b) : rising(quotient(a, b), std::trunc);
    case Fn::Min:
      return {std::min(a.low, b.low), std::min(a.high, b.high), has_nan};
    case Fn::Max:
      return {std::max(a.low, b.low), std::max(a.high, b.high), has_nan};
    case Fn::And:
    case Fn::Or:
    case Fn::Xor:
      return logic(step.fn, a, b);
    case Fn::Equal:
    case Fn::Less:
    case Fn::LessEqual:
      return comparison(step.fn, a, b);
    case Fn::Select:
      return a.is(1) ? b : a.is(0) ? c : hull(b, c);
    default:
      // A bound of an integer's rule would hide a wrap.
      if (!is_float(from)) return {};
      return loosened(Range::within(
          padding::magnitude_of_step(formula, step, a.magnitude(), b.magnitude(), c.magnitude())));
  }
}

}  // namespace

Range Range::within(double magnitude) {
  return magnitude <= padding::Magnitudes::kLargest ? between(-magnitude, magnitude) : Range();
}

double Range::magnitude() const {
  const double largest = std::max(-low, high);
  return has_nan || largest > padding::Magnitudes::kLargest ? kInfinity : largest;
}

Range hull(const Range& a, const Range& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.has_nan || b.has_nan};
}

Range held_in(DType dtype, const Range& range) {
  if (dtype == DType::String) return {};
  if (is_float(dtype)) {
    const Range rounded{round_to(dtype, range.low, false), round_to(dtype, range.high, false), range.has_nan};
    // The narrowest floats saturate or not, by the op.
    const bool is_unclear = size_of(dtype) == 1 && rounded.reaches_infinity();
    return rounded.low <= rounded.high && !is_unclear ? rounded : Range();
  }
  const Range all =
      Range::between(static_cast<double>(lowest_integer(dtype)),
                     dtype == DType::U64 ? 0x1p64 : static_cast<double>(highest_integer(dtype)));
  const bool fits = !range.has_nan && all.holds(range.low) && all.holds(range.high);
  return fits && range.magnitude() < kLargestExact ? range : all;
}

Range range_of_step(const Formula& formula, const Step& step, DType from, const Range& a, const Range& b,
                    const Range& c) {
  return held_in(step.dtype, exact_range(formula, step, from, a, b, c));
}

}  // namespace unbent::passes::batching
