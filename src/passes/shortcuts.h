#pragma once

#include "ir/graph.h"

// A shortcut is a way to compute a product that rounds differently from the operations as written: Winograd's
// convolution, int16 operands, a scale folded into the weights. That is harmless in a trained layer, and
// wrong where a model counts on an exact zero or a whole number. So a shortcut is taken only if three checks
// pass:
//
//   1. The graph: the result reaches no jump (jumps.h).
//   2. The weights: they look trained (trained_weights.h).
//   3. The data: at run time, what the shortcut would not resolve is computed the plain way
//      (kernels/cpu/product/resolution.h).
//
// A shortcut must give equal columns of weights equal results, since check 1 lets a ranking of columns pass.

namespace unbent::passes {

/// Checks 1 and 2, for any node once the pass `clear_products` has run. It reads some of the weights, so ask
/// only when there is a shortcut to take.
bool may_take_shortcuts(const Node& node);

/// For a shortcut that can leave some columns out: those, in order, that fail check 2. Nothing if all fail a
/// check.
std::optional<std::vector<int64_t>> columns_as_written(const Node& node);

}  // namespace unbent::passes
