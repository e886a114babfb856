#pragma once

#include "backends/cpu/lowering.h"

namespace unbent::cpu {

/// The node's tuned kernel, or else its plain definition.
Lowered lower(const Node& node, Lowering& with);

Lowered lower_plainly(const Node& node, Lowering& with);

// Products and windows.

// Element-wise work and reductions.

// Data movement.

// Attention and recurrence.

// Quantised products.

}  // namespace unbent::cpu
