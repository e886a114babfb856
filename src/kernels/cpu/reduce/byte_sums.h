#pragma once

#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// Sums of fewer bytes than this are exact in any dtype that `is_native`.
inline constexpr int64_t kMostSummedBytes = 1 << 16;

/// Sums the middle axis of [outer, length, inner] bytes or bools, which are part of a dense array.
/// `out` is [outer, inner] of a native dtype, with rows that are `out_stride` apart.
void sum_bytes(const Strided& in, DType dtype, void* out, int64_t out_stride);

}  // namespace unbent::kernels
