#include "passes/shortcuts.h"

#include <algorithm>

#include "ops/linear.h"
#include "passes/jumps.h"
#include "passes/passes.h"
#include "passes/trained_weights.h"

namespace unbent::passes {

void clear_products(Rewriter& rewriter) {
  const Jumps jumps(rewriter.graph());
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    const ops::FusedProduct* product = ops::as_product(*node->op);
    if (product == nullptr || jumps.reach_of(node->output()) == Reach::Jump) return;
    if (!rewriter.admit("allow shortcuts", *node)) return;
    const auto cleared = product->clone();
    cleared->reaches_jump = false;
    node->op = cleared;
  });
}

bool may_take_shortcuts(const Node& node) {
  const ops::FusedProduct* product = ops::as_product(*node.op);
  if (product == nullptr || product->reaches_jump) return false;
  return std::ranges::all_of(product->weights(node.inputs), [&](const Value* part) {
    return part->constant() != nullptr && looks_trained(*part->constant(), product->column_axis());
  });
}

}  // namespace unbent::passes
