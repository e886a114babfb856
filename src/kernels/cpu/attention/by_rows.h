#pragma once

#include "kernels/cpu/attention/caches.h"

namespace unbent::kernels {

/// Keys and values are read so many at a time.
inline constexpr int64_t kBlockKeys = 16;

/// How many heads in a row share their keys and values.
int64_t sharing_heads(const Attention& attention, const Caches& caches);

/// For few queries: takes each alone, with vectors along the width. Rows of q, k and v must be contiguous.
void attend_by_rows(const Attention& attention, const Caches& caches, ThreadPool& pool);

/// Converts float16 or bfloat16.
void widen_halves(DType dtype, const void* from, float* to, int64_t count);

}  // namespace unbent::kernels
