#include "base/narrow_float.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/check.h"

namespace unbent {
namespace {

constexpr int kDoubleMantissa = 52;
constexpr int kDoubleBias = 1023;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Codes are those of positive values.
struct Format {
  int mantissa;
  int bias;
  unsigned sign;
  unsigned largest;
  /// Inf if there is one, else what stands for it.
  unsigned overflow;
  /// Equal to `sign` where NaN takes the place of negative zero.
  unsigned nan;
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::F16:
      return {10, 15, 0x8000, 0x7bff, 0x7c00, 0x7e00};
    case DType::BF16:
      return {7, 127, 0x8000, 0x7f7f, 0x7f80, 0x7fc0};
    case DType::F8E4M3FN:
      return {3, 7, 0x80, 0x7e, 0x7f, 0x7f};
    case DType::F8E4M3FNUZ:
      return {3, 8, 0x80, 0x7f, 0x80, 0x80};
    case DType::F8E5M2:
      return {2, 15, 0x80, 0x7b, 0x7c, 0x7e};
    case DType::F8E5M2FNUZ:
      return {2, 16, 0x80, 0x7f, 0x80, 0x80};
    default:
      UNBENT_CHECK(dtype == DType::F4E2M1);
      return {1, 1, 0x8, 0x7, 0x7, 0};
  }
}

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kDoubleBias) << kDoubleMantissa);
}

/// The nearest code, as if the format had no largest exponent.
uint64_t nearest_code(const Format& format, double magnitude) {
  constexpr uint64_t kImplicit = uint64_t{1} << kDoubleMantissa;
  const auto bits = std::bit_cast<uint64_t>(magnitude);
  const int above_subnormal = static_cast<int>(bits >> kDoubleMantissa) - kDoubleBias + format.bias - 1;
  const int shift = std::min(kDoubleMantissa - format.mantissa - std::min(above_subnormal, 0), 63);
  const uint64_t significand = (bits & (kImplicit - 1)) | kImplicit;
  const uint64_t bias = (uint64_t{1} << (shift - 1)) - 1 + ((significand >> shift) & 1);
  return (static_cast<uint64_t>(std::max(above_subnormal, 0)) << format.mantissa) +
         ((significand + bias) >> shift);
}

constexpr int kExponentOnlyBias = 127;
constexpr int kExponentOnlyNan = 0xff;

uint16_t encode_exponent_only(double value, bool saturate) {
  if (std::isnan(value)) return kExponentOnlyNan;
  const uint64_t rounded = std::bit_cast<uint64_t>(std::abs(value)) + (uint64_t{1} << (kDoubleMantissa - 1));
  const int code = static_cast<int>(rounded >> kDoubleMantissa) - kDoubleBias + kExponentOnlyBias;
  const int clamped = std::clamp(code, 0, kExponentOnlyNan - 1);
  return saturate || code == clamped ? clamped : kExponentOnlyNan;
}

}  // namespace

double decode_float(DType dtype, uint16_t bits) {
  if (dtype == DType::F8E8M0) return bits == kExponentOnlyNan ? kNan : power_of_two(bits - kExponentOnlyBias);
  const Format format = format_of(dtype);
  if (format.nan == format.sign && bits == format.nan) return kNan;
  const unsigned code = bits & (format.sign - 1);
  const double sign = (bits & format.sign) != 0 ? -1 : 1;
  if (code > format.largest) {
    return code == format.overflow && code != format.nan ? sign * HUGE_VAL : kNan;
  }
  const int above_subnormal = std::max(static_cast<int>(code >> format.mantissa) - 1, 0);
  const unsigned significand = code - (above_subnormal << format.mantissa);
  return sign * significand * power_of_two(above_subnormal + 1 - format.bias - format.mantissa);
}

uint16_t encode_float(DType dtype, double value, bool saturate) {
  if (dtype == DType::F8E8M0) return encode_exponent_only(value, saturate);
  const Format format = format_of(dtype);
  if (std::isnan(value)) return format.nan;
  uint64_t code = nearest_code(format, std::abs(value));
  if (code > format.largest) code = saturate ? format.largest : format.overflow;
  const bool has_sign = std::signbit(value) && (code != 0 || format.nan != format.sign);
  return code | (has_sign ? format.sign : 0);
}

double largest_finite(DType dtype) {
  if (dtype == DType::F64) return std::numeric_limits<double>::max();
  if (dtype == DType::F32) return std::numeric_limits<float>::max();
  return decode_float(dtype, encode_float(dtype, HUGE_VAL, true));
}

}  // namespace unbent
