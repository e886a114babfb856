#pragma once

#include <unbent/dtype.h>

// The bits of the float types narrower than float32: F16, BF16, the float8 kinds and F4E2M1.

namespace unbent {

double decode_float(DType dtype, uint16_t bits);

/// Rounds to nearest, ties to even. A value too large, inf included, becomes the largest finite one if
/// `saturate`, else inf, or NaN in a type that has none.
///
/// F4E2M1 has neither, so it always saturates and makes NaN zero. F8E8M0 has no sign and no zero: it takes
/// the magnitude, rounds ties up, and treats a value too small as it does one too large.
uint16_t encode_float(DType dtype, double value, bool saturate);

/// The largest finite value of any float dtype.
double largest_finite(DType dtype);

}  // namespace unbent
