#pragma once

#include "backends/cuda/blas.h"

namespace unbent::cuda {

/// A convolution of dense images with channels last, and weights [outputs, height, width, inputs / groups].
struct Filtering {
  int64_t images;
  int64_t inputs;
  int64_t outputs;
  int64_t groups;
  /// Each is padded by `before` on both sides.
  WindowAxis axes[2];
  /// With Half, the input, the weights and the result are float16.
  Rounding rounding;
};

/// Records the convolution, which is not empty. Addresses are aligned to 16 bytes. False, with nothing
/// done, if cuDNN has no algorithm for it.
bool convolve(const Call& call, const Filtering& filtering, const void* x, const void* weights, void* out);

}  // namespace unbent::cuda
