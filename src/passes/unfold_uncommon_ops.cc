// A recurrent layer that no kernel covers becomes a Loop, which is compiled like any other.

#include "ops/recurrent.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

Values unfold(Builder& b, const Node& node) {
  const auto* layer = node.as<ops::Recurrent>();
  if (layer == nullptr || layer->is_common(node.inputs)) return {};
  return layer->decompose(b, node.inputs);
}

}  // namespace

void unfold_uncommon_cells(Rewriter& rewriter) { rewriter.apply({{"unfold recurrent cell", unfold}}); }

}  // namespace unbent::passes
