#pragma once

#include <map>

#include "backends/cuda/rounding.h"

namespace unbent::cuda {

/// Stores as float16 each value that is used only as an operand that would be rounded anyway, so nothing new
/// can overflow. Residuals, what a norm reads, masks and caches stay float32. `nodes` are those with kernels.
///
/// It changes dtypes behind the ops' backs, so nothing but lowering may follow.
void store_operands_as_half(const std::map<const Node*, Rounding>& nodes, const passes::Variance& variance);

}  // namespace unbent::cuda
