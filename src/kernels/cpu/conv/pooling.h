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

/// Longer sums are taken in halves.
inline constexpr int64_t kMostTerms = 256;

/// Of the input, that one line's windows cover.
inline int64_t most_rows(const Geometry& geometry) {
  return std::min(geometry.z.size, geometry.z.input) * std::min(geometry.y.size, geometry.y.input);
}

/// `out` is dense and channels-last, as `images` are.
void pool_windows(Pooling kind, const float* images, int64_t channels, const Geometry& geometry, float* out,
                  ThreadPool& pool);

/// The same for the largest of some bytes.
void pool_largest_bytes(const uint8_t* images, bool is_signed, int64_t channels, const Geometry& geometry,
                        uint8_t* out, ThreadPool& pool);

/// The same for the largest of floats, doubles or bytes, an element at a time. If there are `places`, they
/// get the first pixel of its image that holds each, or -1 for a window that lies wholly in the padding.
template <class T>
void find_largest(const T* images, int64_t channels, const Geometry& geometry, T* out, int64_t* places,
                  ThreadPool& pool);

}  // namespace unbent::kernels
