#pragma once

#include <set>

#include "ir/graph.h"

namespace unbent::cuda {

/// For fp16 mode: stores as float16 each value that one of `nodes` makes and that only they use, as an
/// operand that they would round anyway. So residuals, running sums, masks and caches stay float32.
///
/// It changes dtypes behind the ops' backs, so nothing but lowering may follow.
void store_operands_as_half(const std::set<const Node*>& nodes);

}  // namespace unbent::cuda
