#pragma once

#include <unbent/session.h>

namespace unbent {

/// How far a float may be off, as a share of the answer's largest finite magnitude.
constexpr double default_tolerance(Precision precision) { return precision == Precision::Fp16 ? 5e-3 : 1e-4; }

struct Comparison {
  /// Empty if the value is right, and else the first or worst difference in words.
  std::string mismatch;
  /// The largest difference between finite floats, as a share of the answer's largest finite magnitude.
  double error = 0;
};

/// A value is right if it has the answer's shape and type, equal integers and strings, the same NaNs
/// and infinities, and no float further off than `tolerance`.
Comparison compare(const Datum& found, const Datum& answer, double tolerance);

/// As "float32[2, 3]", "sequence of 4" or "absent".
std::string describe(const Datum& value);

}  // namespace unbent
