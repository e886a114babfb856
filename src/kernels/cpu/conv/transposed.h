#pragma once

#include "kernels/cpu/conv/convolution.h"

namespace unbent::kernels {

/// Of one group, whose weights are [inputs, taps * outputs]. Each input pixel is a row of `pixels`, and each
/// output pixel one of the epilogue.
void convolve_transposed(const LeftOperand& pixels, const Geometry& geometry, const PackedWeights& weights,
                         const Epilogue& epilogue, ThreadPool& pool);

/// A channels-last transposed convolution: tap t of input i adds to output `axis.position(i, t)`.
class TransposedConvolution {
 public:
  /// Weights are [groups * inputs, outputs, taps]; each output channel is multiplied by its scale, if any.
  TransposedConvolution(const Filter& filter, const float* scales, const Shortcuts& shortcuts,
                        ThreadPool& pool);

  std::string_view format() const { return weights_.empty() ? "float32" : weights_[0]->name(); }

  /// Each output pixel is a row of the epilogue.
  void run(const float* images, const Geometry& geometry, const Epilogue& epilogue, ThreadPool& pool) const;

 private:
  Filter filter_;
  /// For each group, [inputs, taps * outputs].
  std::vector<std::unique_ptr<const PackedWeights>> weights_;
  /// In their place if each group is one channel: [taps, channels].
  std::vector<float> factors_;
};

}  // namespace unbent::kernels
