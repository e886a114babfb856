#pragma once

#include "passes/rewriter.h"

namespace unbent::passes {

/// Rules that other passes run beside their own.

/// A node that an earlier one equals, or whose inputs have all become constants.
Values reuse_result(Builder& b, const Node& node);
/// A view of a view of the same kind, or one that changes nothing.
Values merge_views(Builder& b, const Node& node);

/// Whether the axes of sizes other than 1 stay in their order.
bool moves_only_unit_axes(const Value* input, std::span<const int> order);

}  // namespace unbent::passes
