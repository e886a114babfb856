#pragma once

#include "ir/graph.h"

namespace unbent::passes {

/// Visits each input of a Map in which a rounding error could change the result by far more than a rounding.
void for_each_jumping_operand(const Node& map, FunctionRef<void(const Value*)> visit);

}  // namespace unbent::passes
