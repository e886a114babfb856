#pragma once

#include <optional>

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// Turns pairs of elements at the start of each row, and copies the rest. The arithmetic is in float32.
struct Rotation {
  /// Pair i is elements 2i and 2i + 1, and not i and i + pairs.
  bool interleaved = false;
  /// float32 or, but for the baseline target, float16.
  Strided x;
  /// [..., pairs], both float32 or both float16. Their leading axes broadcast to those of `x`.
  Strided cosines, sines;
  /// If there are any, int64 [..., 1], they broadcast instead: the angles are tables [rows, pairs], and these
  /// index them. Throws Error for one that is out of range.
  std::optional<Strided> positions;
  /// Dense, and like `x`.
  void* out = nullptr;
};

void rotate(const Rotation& rotation, ThreadPool& pool);

}  // namespace unbent::kernels
