// Work that is the same in every iteration leaves its loop.

#include <algorithm>

#include "ir/core_ops.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

bool is_invariant(const Graph& graph, const Node* node) {
  if (!node->op->is_deterministic() || !node->regions.empty()) return false;
  const Needs needs = needs_of(graph, node);
  return std::ranges::none_of(needs.values,
                              [&](const Value* value) { return value->region == node->parent; }) &&
         std::ranges::none_of(needs.symbols,
                              [&](int symbol) { return graph.symbol_region(symbol) == node->parent; });
}

/// A state that each iteration passes on as it came is its initial value throughout.
void forward_unchanged_states(Rewriter& rewriter, const Node* loop) {
  const Region* body = loop->regions[0];
  for (size_t i = 0; i < loop->inputs.size(); ++i) {
    Value* param = body->params[i];
    const bool same = body->results()[i] == param && param->bindings.empty() && !param->is_sequence();
    if (same && rewriter.admit("forward unchanged state", *loop))
      rewriter.graph().replace_uses(param, loop->inputs[i]);
  }
}

}  // namespace

void hoist_invariants(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  for_each_node(graph.root(), [&](Node* owner) {
    const auto* loop = owner->as<Loop>();
    if (loop == nullptr) return;
    forward_unchanged_states(rewriter, owner);
    // A loop of no trips must not raise the errors of its body.
    const bool surely_runs = equal(loop->enter, 0) == 0 && less(0, loop->trips) == 1;
    for (Node* node : owner->regions[0]->nodes()) {
      const bool safe = surely_runs || (!node->checked && !node->op->can_fail());
      if (safe && is_invariant(graph, node) && rewriter.admit("hoist invariant", *node))
        graph.move_before(node, owner);
    }
  });
}

}  // namespace unbent::passes
