#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

struct Crops {
  /// The image of each crop.
  const int64_t* batch;
  /// In pixels, as [crops, h] and [crops, w].
  const float* rows;
  const float* columns;
  bool nearest;
  /// For what lies outside the image.
  float fill;
};

/// From float32 images [N, C, H, W], with any strides, to a dense [crops, C, h, w]. Throws Error for an image
/// that is not there.
void sample_crops(const Strided& images, const Crops& crops, const Strided& out, ThreadPool& pool);

}  // namespace unbent::kernels
