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

std::optional<std::vector<int64_t>> columns_as_written(const Node& node) {
  const ops::FusedProduct* product = ops::as_product(*node.op);
  if (product == nullptr || product->reaches_jump) return std::nullopt;
  std::vector<int64_t> columns;
  int64_t first = 0;
  for (const Value* part : product->weights(node.inputs)) {
    const auto own = part->constant() != nullptr
                         ? untrained_columns(*part->constant(), product->column_axis())
                         : std::nullopt;
    if (!own) return std::nullopt;
    for (const int64_t column : *own) columns.push_back(first + column);
    first += part->constant()->shape()[product->column_axis()];
  }
  return columns;
}

bool may_take_shortcuts(const Node& node) {
  const std::optional<std::vector<int64_t>> columns = columns_as_written(node);
  return columns && columns->empty();
}

}  // namespace unbent::passes
