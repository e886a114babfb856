#pragma once

#include "ir/builder.h"

namespace unbent::passes {

/// Whether it is a MatMul whose right operand is one constant matrix that can be packed.
bool multiplies_by_weights(const Node& node);

/// The Linear of float32 `x` and that node's weights, which are float32 or half floats and stay as they are.
Value* as_linear(Builder& b, Value* x, const Node& node);

}  // namespace unbent::passes
