#pragma once

#include "kernels/cpu/reduce/reduce.h"

// The kernels of reductions for any dtype and strides, which the compiler vectorises. Float32 has quicker
// ones for long rows and for columns.

namespace unbent::kernels {

/// A shorter row does not pay for joining the lanes of a vector, so such rows are taken side by side.
inline constexpr int64_t kLongRow = 16;

ReducePlan::Kernel fibre_reducer(DType dtype, Combine combine);
ArgReducePlan::Kernel fibre_searcher(DType dtype, bool largest);

}  // namespace unbent::kernels
