#pragma once

#include <limits>

#include "base/formula.h"

namespace unbent::passes::batching {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Inclusive bounds on some numbers, besides those that are NaN. By default, anything.
struct Range {
  double low = -kInfinity;
  double high = kInfinity;
  bool has_nan = true;

  static Range between(double low, double high) { return {low, high, false}; }
  static Range exactly(double value) { return between(value, value); }
  /// From a bound of padding/magnitudes.h, and back.
  static Range within(double magnitude);
  double magnitude() const;

  bool is_point() const { return low == high && !has_nan; }
  bool is(double value) const { return is_point() && low == value; }
  bool holds(double value) const { return low <= value && value <= high; }
  bool reaches_infinity() const { return low == -kInfinity || high == kInfinity; }
};

Range hull(const Range& a, const Range& b);

/// What the numbers become in a dtype: floats round and may overflow, and integers wrap.
Range held_in(DType dtype, const Range& range);

/// Of a step that has operands, of which the first has the dtype `from`.
Range range_of_step(const Formula& formula, const Step& step, DType from, const Range& a, const Range& b,
                    const Range& c);

}  // namespace unbent::passes::batching
