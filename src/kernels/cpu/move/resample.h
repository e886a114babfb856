#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/move/blend.h"

namespace unbent::kernels {

/// Along `axis`, out[i] = the sum over t of weights[i, t] * x[indices[i, t]], in float32; `out` is dense.
/// Indices are int64 and may count from the end; one that is out of range throws Error.
void resample(const Strided& x, const Strided& indices, const Strided& weights, int axis, float* out,
              ThreadPool& pool);

/// The same along `axis` and the next in one pass, with no tensor between. `x` and `out` are dense, and each
/// is of float32, float16 or bytes; results are rounded to the nearest byte.
void resample_planes(const Strided& x, const AxisTaps& down, const AxisTaps& across, int axis,
                     const Strided& out, ThreadPool& pool);

}  // namespace unbent::kernels
