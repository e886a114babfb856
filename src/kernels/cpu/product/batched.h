#pragma once

#include "base/shape.h"
#include "base/thread_pool.h"

namespace unbent::kernels {

/// An array of matrices, [batch..., rows, columns]. Strides may be zero or negative.
struct MatrixBatch {
  const void* data = nullptr;
  Extents strides;
  DType dtype = DType::F32;
  /// Of bytes: each stands for itself minus this.
  int zero = 0;
};

/// out = a b, for two operands that are known only at run time. `out` is dense and has `shape`,
/// [batch..., rows, columns]. The three have one dtype that `is_native`, or else the operands are bytes and
/// `out` is int32. Integers wrap.
void multiply_batches(MatrixBatch a, MatrixBatch b, Extents shape, int64_t depth, void* out,
                      ThreadPool& pool);

}  // namespace unbent::kernels
