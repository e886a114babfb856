#pragma once

#include "kernels/cpu/attention/attention.h"

namespace unbent::kernels {

/// Turns pairs of elements at the start of each row, and copies the rest.
struct Rotation {
  /// Of `x`. Each operand has a stride for each of these axes.
  Extents shape;
  int64_t pairs = 0;
  /// Pair i is elements 2i and 2i + 1, and not i and i + pairs.
  bool interleaved = false;
  Matrices x, cosines, sines;
  /// Dense.
  float* out = nullptr;
};

/// The rank must be at least 2.
void rotate(const Rotation& rotation, ThreadPool& pool);

}  // namespace unbent::kernels
