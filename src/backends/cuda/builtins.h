#pragma once

#include "backends/cuda/module.h"

namespace unbent::cuda {

/// The kernels whose text does not depend on the model.
enum class Builtin : uint8_t {
  Copy,
  Convert,
  Iota,
  Literal,
  Gather,
  ScatterInRounds,
  Masking,
  ScanCounts,
  Softmax,
  Rows,
  Finish,
  FewRows,
  Convolve,
  Pool,
  Resample,
  // For each width of 32, 64 and 128.
  AttendOneQuery,
  AttendTiles = AttendOneQuery + 3,
  AttendHalfTiles = AttendTiles + 3,
};

inline constexpr size_t kBuiltinCount = static_cast<size_t>(Builtin::AttendHalfTiles) + 3;

/// The smallest of an attention kernel's three forms that takes this width.
Builtin for_width(Builtin first, int64_t width);

Entry entry_of(Builtin which);

}  // namespace unbent::cuda
