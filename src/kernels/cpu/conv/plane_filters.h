#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/geometry.h"
#include "kernels/cpu/product/epilogue.h"

// A depthwise convolution of channels-first images, such as a blur. Vectors lie along the lines, and each one
// that is loaded serves all the output lines whose windows cover it.

namespace unbent::kernels {

/// Whether the images are flat and have several lines, and the window has a stride of 1.
bool can_filter_planes(const Geometry& geometry);

/// Weights are [channels, taps]. The epilogue has no gate or residual, and its rows are single elements.
void filter_planes(const float* images, int64_t channels, const Geometry& geometry, const float* weights,
                   const Epilogue& epilogue, ThreadPool& pool);

}  // namespace unbent::kernels
