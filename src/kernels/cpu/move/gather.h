#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

// ONNX's gathers, into dense outputs. Indices are int64 and may count from the end; one
// that is out of range throws Error.

namespace unbent::kernels {

/// out[i..., j..., k...] = data[i..., indices[j...], k...]
void gather(const Strided& data, const Strided& indices, int axis, void* out, ThreadPool& pool);

/// out[b..., j..., k...] = data[b..., indices[b..., j..., :], k...], with `batch_rank` axes in b.
void gather_nd(const Strided& data, const Strided& indices, int batch_rank, void* out, ThreadPool& pool);

/// out[i..., j, k...] = data[i..., indices[i..., j, k...], k...]. Off `axis`, `indices` must be no
/// larger than `data`.
void gather_elements(const Strided& data, const Strided& indices, int axis, void* out, ThreadPool& pool);

/// Row i of `out` is row rows[i] of the matrix `data` or, for -1, the element at `fill` repeated.
void gather_rows(const Strided& data, std::span<const int64_t> rows, const void* fill, void* out,
                 ThreadPool& pool);

}  // namespace unbent::kernels
