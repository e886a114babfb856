#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/product/matrix.h"

namespace unbent::kernels {

/// Whether a right operand is best read where it lies: it has few and long rows, as points do for the matrix
/// that turns them, or is small and serves too few `rows` to repay its packing.
bool is_shallow(StridedMatrix b, int64_t rows, int64_t depth, int64_t columns);

/// `out` is dense, and its rows are written from end to end.
void multiply_shallow(StridedMatrix a, StridedMatrix b, int64_t rows, int64_t depth, int64_t columns,
                      float* out, ThreadPool& pool);

}  // namespace unbent::kernels
