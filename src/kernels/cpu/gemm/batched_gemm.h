#pragma once

#include "base/shape.h"
#include "base/thread_pool.h"
#include "kernels/cpu/gemm/epilogue.h"

namespace unbent::kernels {

/// An array of matrices, [batch..., rows, columns]. Strides may be zero or negative.
struct MatrixBatch {
  const float* data = nullptr;
  Extents strides;
};

/// out = epilogue(a b) for two operands that are known only at run time. `out` is dense and has
/// `shape`, [batch..., rows, columns]; the epilogue sees it as one matrix of all its rows.
void batched_gemm(MatrixBatch a, MatrixBatch b, Extents shape, int64_t depth, const Epilogue& epilogue,
                  float* out, ThreadPool& pool);

}  // namespace unbent::kernels
