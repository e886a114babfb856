#include "passes/variance.h"

#include <algorithm>

namespace unbent::passes {

Variance::Variance(const Graph& graph) : fixed_(graph.value_count(), false) {
  const auto is_fixed = [&](const Value* value) { return !varies(value); };
  const auto is_fixed_symbol = [&](int symbol) {
    const Value* binder = graph.symbol_value(symbol);
    return binder->producer == nullptr || is_fixed(binder);
  };
  for (const Node* node : graph.root()->nodes()) {
    if (!node->op->is_deterministic() || !std::ranges::all_of(node->inputs, is_fixed)) continue;
    const Needs needs = needs_of(graph, node);
    const bool fixed =
        std::ranges::all_of(needs.values, is_fixed) && std::ranges::all_of(needs.symbols, is_fixed_symbol);
    for (const Value* output : node->outputs) fixed_[output->id] = fixed;
  }
}

}  // namespace unbent::passes
