#pragma once

#include "kernels/cpu/geometry.h"
#include "kernels/cpu/product/epilogue.h"
#include "kernels/cpu/product/formats/float32.h"

// A 3x3 convolution of stride 1 by Winograd's method: each square of side x side outputs, where the
// side is 2 or 4, takes (side + 2)^2 products for each pair of channels.

namespace unbent::kernels {

/// From rows of [9, channels] to rows of [(side + 2)^2, channels].
Float32Weights winograd_weights(int side, const Float32Weights& weights, ThreadPool& pool);

/// Estimated time, where the direct method takes 1 for each tap of each output pixel.
double winograd_cost(int side, const Geometry& geometry, int64_t inputs, int64_t outputs);

/// Whether a side of 4, with weights that are transformed at each use, beats every other method.
bool favours_fresh_weights(const Geometry& geometry, int64_t inputs, int64_t outputs);

struct WinogradCall {
  int side;
  /// If set, the side is 4 and `weights` are the plain ones.
  bool fresh;
  const float* images;
  /// A multiple of half a panel's width.
  int64_t channels;
  const Geometry& geometry;
  const Float32Weights& weights;
  const Epilogue& epilogue;
  /// For each channel, as product/resolution.h has them.
  const float* gains;
  /// Computes these outputs by the direct method. It gets each square that the transforms would not resolve:
  /// they spread the rounding of a huge pixel, an inf or a NaN to outputs whose windows do not hold it.
  FunctionRef<void(Interval pixels, Interval columns)> directly;
};

void winograd(const WinogradCall& call, ThreadPool& pool);

}  // namespace unbent::kernels
