#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/geometry.h"

namespace unbent::kernels {

/// As ops::DeformedPatches, for dense float32 arrays.
struct DeformCall {
  const float* images;
  const float* offsets;
  /// May be null.
  const float* factors;
  const Geometry& geometry;
  /// How many of the geometry's axes, the last ones, have offsets.
  int axes;
  int64_t channels;
  int64_t groups;
  float* out;
};

/// Throws Error for an image of 2^30 pixels or more.
void deform_patches(const DeformCall& call, ThreadPool& pool);

}  // namespace unbent::kernels
