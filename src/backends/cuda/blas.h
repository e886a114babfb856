#pragma once

#include "backends/common/timing_cache.h"
#include "backends/cuda/rounding.h"
#include "backends/cuda/stream.h"

namespace unbent::cuda {

/// out = gelu_tanh(left * right + bias) + residual, for a batch of row-major matrices. It has no padding.
struct Gemm {
  struct Matrix {
    const void* data;
    /// Between rows, or between columns if it is `transposed`.
    int64_t stride;
    int64_t transposed = 0;
    int64_t batch_stride = 0;
  };

  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t batch = 1;
  /// With Half, both operands are float16.
  Rounding rounding;
  Matrix left;
  Matrix right;
  /// Dense. The bias and the residual have its dtype.
  Floats out;
  const void* bias = nullptr;
  /// Not with a residual, which cuBLASLt would add first.
  int64_t has_gelu_tanh = 0;
  const void* residual = nullptr;
};

/// Records the product, which is not empty. False, with nothing done, if cuBLASLt has no algorithm for it.
/// `timings` may be null.
bool multiply(const Call& call, const Gemm& exact, TimingCache* timings);

}  // namespace unbent::cuda
