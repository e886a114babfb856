#include "passes/shortcuts.h"

#include <algorithm>

#include "ops/attention.h"
#include "ops/linear.h"
#include "passes/jumps.h"
#include "passes/passes.h"
#include "passes/trained_weights.h"

namespace unbent::passes {

void clear_products(Rewriter& rewriter) {
  const Jumps jumps(rewriter.graph());
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    const auto clear = [&](const auto& copy) {
      copy->reaches_jump = false;
      if (rewriter.admit("allow shortcuts", *node)) node->op = copy;
    };
    const ops::FusedProduct* product = ops::as_product(*node->op);
    if (product != nullptr && jumps.reach_of(node->output()) != Reach::Jump) clear(product->clone());
    const auto* attention = node->as<ops::Attention>();
    if (attention != nullptr && jumps.reach_of(node->output()) != Reach::Jump)
      clear(std::make_shared<ops::Attention>(*attention));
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
