#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// Along `axis`, out[i] = the sum over t of weights[i, t] * x[indices[i, t]], in float32; `out` is dense.
/// Indices are int64 and may count from the end; one that is out of range throws Error.
void resample(const Strided& x, const Strided& indices, const Strided& weights, int axis, float* out,
              ThreadPool& pool);

}  // namespace unbent::kernels
