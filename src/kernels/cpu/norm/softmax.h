#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// Softmax of float32 along an axis, or its logarithm. A fibre that is all -inf, or holds NaN or +inf,
/// gives NaN. `out` is dense, and may be `in`.
void softmax(const Strided& in, const Strided& out, int axis, bool logarithm, ThreadPool& pool);

}  // namespace unbent::kernels
