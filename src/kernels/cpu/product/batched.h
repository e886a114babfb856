#pragma once

#include "base/shape.h"
#include "base/thread_pool.h"

namespace unbent::kernels {

/// An array of matrices, [batch..., rows, columns]. Strides may be zero or negative.
struct MatrixBatch {
  const float* data = nullptr;
  Extents strides;
};

/// out = a b, for two operands that are known only at run time. `out` is dense and has `shape`,
/// [batch..., rows, columns].
void multiply_batches(MatrixBatch a, MatrixBatch b, Extents shape, int64_t depth, float* out,
                      ThreadPool& pool);

}  // namespace unbent::kernels
