#pragma once

#include "kernels/cpu/conv/convolution.h"

namespace unbent::kernels {

/// A convolution, transposed or not, whose vectors lie along the lines of the image. It is for groups with
/// too few outputs to fill one.
class LineConvolution {
 public:
  /// Whether it is the fastest way for such a filter. The windows' `x` is the last axis of over one pixel,
  /// and none needs an `input` or padding. `in_planes` says that it would save a transpose on each side.
  static bool suits(const Filter& filter, bool transposed, const Geometry& windows, bool in_planes);

  /// Weights and scales are as for Convolution, or for TransposedConvolution.
  LineConvolution(const Filter& filter, const float* scales, bool transposed);

  static std::string_view format() { return "float32"; }

  /// Each output pixel is a row of the epilogue.
  void run(const float* images, const Geometry& geometry, const Epilogue& epilogue, ThreadPool& pool) const;
  /// For images and a dense output that are channels-first, and an epilogue with no gate or residual.
  void run_on_planes(const float* images, const Geometry& geometry, Epilogue epilogue,
                     ThreadPool& pool) const;

 private:
  Filter filter_;
  bool transposed_;
  /// [groups, taps, inputs, outputs]
  std::vector<float> weights_;
};

}  // namespace unbent::kernels
