#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/strided.h"

// ONNX's scatters, in place and in row-major order of the updates. Indices are int64 and may count
// from the end; one that is out of range throws Error. Any dtype can be replaced; to be combined, it
// must be one that `is_native`.

namespace unbent::kernels {

/// data[i..., indices[i..., j, k...], k...] takes updates[i..., j, k...].
void scatter_elements(const Strided& data, const Strided& indices, const Strided& updates, int axis,
                      Combine combine, ThreadPool& pool);

/// data[indices[j..., :], k...] takes updates[j..., k...].
void scatter_nd(const Strided& data, const Strided& indices, const Strided& updates, Combine combine,
                ThreadPool& pool);

}  // namespace unbent::kernels
