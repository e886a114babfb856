#pragma once

#include "kernels/cpu/conv/geometry.h"
#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/gemm/packed_matrix.h"

// Convolutions whose groups are too narrow for a product's tiles. They read the image in place.

namespace unbent::kernels {

/// Whether `depthwise` takes such groups, of several inputs each.
bool is_narrow_group(int64_t groups, int64_t inputs, int64_t outputs);

struct DepthwiseCall {
  const float* images;
  const Geometry& geometry;
  /// [taps, inputs] for each output channel.
  const PackedMatrix& weights;
  /// Channels of one group: both 1, or as `is_narrow_group` allows.
  int64_t inputs;
  int64_t outputs;
  /// Those to compute. `epilogue` and `out` start at the first.
  Interval pixels;
  const Epilogue& epilogue;
  OutputRows out;
};

void depthwise(const DepthwiseCall& call, ThreadPool& pool);

}  // namespace unbent::kernels
