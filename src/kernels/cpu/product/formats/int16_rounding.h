#pragma once

#include "kernels/cpu/product/matrix.h"

// Rounds the operands of an int16 product. Depths are padded to whole groups of a panel's width, in which
// depth i is paired with the one half a width on.
//
// A row or column meets the bound if a quarter of its nonzero elements become 128 or more in size.

namespace unbent::kernels {

/// Rounds a panel divided by `balance`, and tells whether all its columns meet the bound.
bool round_panel(const float* panel, int64_t depth, const float* balance, float* pairs, float* scales);

/// Rounds rows multiplied by `balance`, as Left::Int16. Lists those that miss the bound or are not finite in
/// `missed`, and returns their number.
int64_t round_rows(Rows a, int64_t rows, int64_t depth, const float* balance, OutputRows pairs,
                   int64_t* missed);

}  // namespace unbent::kernels
