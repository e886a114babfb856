#pragma once

#include "kernels/cpu/geometry.h"
#include "kernels/cpu/product/epilogue.h"
#include "kernels/cpu/product/formats/float32.h"

// Convolutions whose groups are too small for a product's tiles. They read the image in place.

namespace unbent::kernels {

/// Whether `depthwise` takes such groups, of several inputs each.
bool is_small_group(int64_t groups, int64_t inputs, int64_t outputs);

struct DepthwiseCall {
  /// Dense. Bytes come only with one input and one output in a group, and weights that are whole numbers.
  LeftOperand images;
  const Geometry& geometry;
  /// [taps, inputs] for each output channel.
  const Float32Weights& weights;
  /// Channels of one group: both 1, or as `is_small_group` allows.
  int64_t inputs;
  int64_t outputs;
  /// Those to compute. `epilogue` starts at the first.
  Interval pixels;
  const Epilogue& epilogue;
};

void depthwise(const DepthwiseCall& call, ThreadPool& pool);

}  // namespace unbent::kernels
