#pragma once

#include <cmath>

#include "base/formula.h"

// The loops that a MapProgram is made of. Each applies one function to a block of elements.

namespace unbent::kernels {

/// A uniform column holds this many copies of its value, or the whole block if that is shorter.
inline constexpr int64_t kUniformCopies = 16;

/// Bool is stored as a byte, which compilers vectorise more readily.
using Flag = uint8_t;

/// The elements of one value in a block. The chunk at i starts at element `i & mask`.
struct Column {
  static constexpr int64_t kUniform = 0;
  static constexpr int64_t kVarying = -1;

  const void* data;
  int64_t mask;

  template <class T>
  const T* at(int64_t i) const {
    return static_cast<const T*>(data) + (i & mask);
  }
};

/// code = clamp(round(x / divisor) + added) in 256 values from `lowest`, and value = (code - subtracted) *
/// factor.
struct Quantisation {
  static bool can_add(float zero) { return std::abs(zero) <= UINT8_MAX && zero == std::round(zero); }

  bool operator==(const Quantisation&) const = default;

  float divisor = 1;
  float added = 0;
  float lowest = 0;
  float subtracted = 0;
  float factor = 1;
};

struct MapStep;

/// `out` may be the memory of a varying operand with elements of the same size.
using StepLoop = void (*)(const MapStep& step, const Column* columns, void* out, int64_t count);

struct MapStep {
  StepLoop loop;
  /// Columns; a step with fewer operands repeats its first.
  std::array<uint8_t, 3> args;
  uint8_t result;
  Fn fn;
  /// The dtypes of the last operand and of the result.
  DType from;
  DType to;
  Quantisation quantisation;
};

// Each of these gives null if it has no such loop. `from` is the dtype of the last operand.

/// Float32 work, and some functions of float64, in the vectors of the active target.
StepLoop vector_loop(Fn fn, DType from, DType to);
/// What takes an instruction or two, for bool, integers, float32 and float64; and Select and Bitcast of
/// any dtype.
StepLoop simple_loop(Fn fn, DType from);
/// Division of integers, powers, and the library's functions of float64, an element at a time.
StepLoop plain_loop(Fn fn, DType from);
/// Between any two numeric dtypes, but from uint64 to no float narrower than float32.
StepLoop cast_loop(DType from, DType to);
/// a * b + c of floats, rounded twice.
StepLoop multiply_add_loop(DType dtype);
/// min(max(x, low), high), where the bounds are uniform and not NaN.
StepLoop clamp_loop(DType dtype);
/// The first half of a Quantisation if `from` is float32, and then the second if `to` is.
StepLoop quantisation_loop(DType from, DType to, bool divides);
/// The first half, where the divisor and what is added are the step's second and third operands.
StepLoop quantising_loop();
/// The second half, plus the step's second operand.
StepLoop dequantising_sum_loop(DType from);

}  // namespace unbent::kernels
