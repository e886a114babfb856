#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

// Work that a Bool mask steers, in row-major order. Where zero strides broadcast the mask along its
// last axes, it is read once for each row, and whole rows move.

namespace unbent::kernels {

int64_t count_true(const Strided& mask);

/// Writes the coordinates of the `count` true elements, as [rank, count].
void non_zero(const Strided& mask, int64_t count, int64_t* out);

/// Writes the elements of `data` under a true element of `mask`, which has its shape.
void masked_select(const Strided& data, const Strided& mask, void* out, ThreadPool& pool);

/// Writes `data` to the dense `out`, but under each true element of `mask`, which has its shape, the
/// next of the dense `source`, which must have enough. `out` may be `data` if that is dense.
void masked_scatter(const Strided& data, const Strided& mask, const void* source, void* out,
                    ThreadPool& pool);

}  // namespace unbent::kernels
