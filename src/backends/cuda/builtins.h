#pragma once

#include "backends/cuda/module.h"

namespace unbent::cuda {

/// The kernels whose text does not depend on the model.
enum class Builtin : uint8_t {
  Copy,
  CopySeveral,
  Convert,
  Iota,
  Literal,
  Gather,
  ScatterInRounds,
  SortSteps,
  Masking,
  ScanCounts,
  Softmax,
  Pool,
  Resample,
};

inline constexpr size_t kBuiltinCount = static_cast<size_t>(Builtin::Resample) + 1;

Entry entry_of(Builtin which);

}  // namespace unbent::cuda
