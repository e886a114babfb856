#pragma once

#include "ir/graph.h"

namespace unbent::cpu {

/// Moves nodes of one output each, in their order, into a Group at the place of the last. No other node
/// before that place may use them.
void group_nodes(Graph& graph, std::span<Node* const> nodes, std::string_view label);

bool is_in_group(const Node& node);

}  // namespace unbent::cpu
