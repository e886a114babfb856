#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

struct GridMode {
  /// Along each axis: 1 for the nearest pixel, 2 for linear weights, and 4 for cubic ones.
  int taps;
  /// With neither, the border goes on.
  bool pads_with_zeros;
  bool reflects;
  bool align_corners;
};

/// Throws Error for an image too large to sample.
void expect_few_enough_pixels(int64_t pixels);

/// As ops::GridSample, for dense float32 arrays of up to three spatial axes. Throws Error for an image of
/// 2^30 pixels or more.
void grid_sample(const GridMode& mode, const Strided& x, const Strided& grid, float* out, ThreadPool& pool);

}  // namespace unbent::kernels
