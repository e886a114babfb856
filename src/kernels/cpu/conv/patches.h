#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/geometry.h"

namespace unbent::kernels {

/// From dense [batch, taps, z, y, x] to images of one channel. As in a transposed convolution, tap t of input
/// i adds to output `axis.position(i, t)`.
void join_patches(const float* patches, const Geometry& geometry, float* out, ThreadPool& pool);

}  // namespace unbent::kernels
