#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

// Gaussian elimination with partial pivoting, in float64. `matrices` is a dense [..., n, n] of float32 or
// float64, and `out` is dense and of that dtype.

namespace unbent::kernels {

void determinants(const Strided& matrices, void* out, ThreadPool& pool);
void inverses(const Strided& matrices, void* out, ThreadPool& pool);

}  // namespace unbent::kernels
