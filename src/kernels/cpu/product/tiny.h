#pragma once

#include "kernels/cpu/product/batched.h"

namespace unbent::kernels {

/// As `multiply_batches`, for right matrices of up to 4 x 4, as for points, colours or rotations: a row of
/// the result is one short vector, and nothing is packed. False, with nothing done, for other operands.
bool multiply_by_tiny(MatrixBatch a, MatrixBatch b, Extents shape, int64_t depth, void* out,
                      ThreadPool& pool);

}  // namespace unbent::kernels
