#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// As the fields of ops::PoolBoxes.
struct BoxMode {
  bool averages;
  bool takes_whole_pixels;
  int64_t rows;
  int64_t columns;
  float scale;
  int64_t samples;
  bool half_pixel;
};

/// As ops::PoolBoxes, for dense float32 arrays. Throws Error for an image that is missing or has no pixels,
/// and for a box with over 2^20 samples along a side.
void pool_boxes(const BoxMode& mode, const Strided& x, const Strided& boxes, const int64_t* images,
                float* out, ThreadPool& pool);

}  // namespace unbent::kernels
