// A fused op that no kernel covers becomes its decomposition, which is compiled like any other graph.

#include "ops/recurrent.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

Values unfold_cell(Builder& b, const Node& node) {
  const auto* layer = node.as<ops::Recurrent>();
  if (layer == nullptr || layer->is_common(node.inputs)) return {};
  return layer->decompose(b, node.inputs);
}

Values unfold_float64(Builder& b, const Node& node) {
  if (node.outputs.empty() || node.outputs[0]->dtype() != DType::F64) return {};
  return node.op->decompose(b, node.inputs);
}

}  // namespace

void unfold_uncommon_ops(Rewriter& rewriter) {
  rewriter.apply({{"unfold recurrent cell", unfold_cell}, {"unfold float64", unfold_float64}});
}

}  // namespace unbent::passes
