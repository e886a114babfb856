#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/product/matrix.h"

namespace unbent::kernels {

/// Whether a right operand has so few and such long rows that it is best read where it lies, as points are by
/// the matrix that turns them.
bool is_shallow(StridedMatrix b, int64_t depth, int64_t columns);

/// `out` is dense, and its rows are written from end to end.
void multiply_shallow(StridedMatrix a, StridedMatrix b, int64_t rows, int64_t depth, int64_t columns,
                      float* out, ThreadPool& pool);

}  // namespace unbent::kernels
