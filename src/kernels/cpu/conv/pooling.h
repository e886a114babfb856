#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/geometry.h"

namespace unbent::kernels {

enum class Pooling : uint8_t {
  /// NaN if any cell is.
  Max,
  /// Divides by the number of cells that lie in the input.
  Average,
  /// Divides by the number of cells that lie in the padded input.
  AverageWithPads,
};

/// `out` is dense and channels-last, as `images` are.
void pool_windows(Pooling kind, const float* images, int64_t channels, const Geometry& geometry, float* out,
                  ThreadPool& pool);

/// The same for the largest of some bytes.
void pool_largest_bytes(const uint8_t* images, bool is_signed, int64_t channels, const Geometry& geometry,
                        uint8_t* out, ThreadPool& pool);

}  // namespace unbent::kernels
