#pragma once

#include "kernels/cpu/product/matrix.h"

namespace unbent::kernels {

/// out[j] = the sum over k of vector[k] * matrix(k, j). It reads the matrix once, in place, which is less
/// work than packing it. One of the matrix's strides must be 1.
void gemv(const float* vector, StridedMatrix matrix, int64_t depth, int64_t columns, float* out);

}  // namespace unbent::kernels
