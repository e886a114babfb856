#include "backends/cuda/half_operands.h"

#include <algorithm>

#include "backends/cuda/attention_op.h"
#include "backends/cuda/layer_op.h"
#include "backends/cuda/lookups.h"
#include "ops/map.h"

namespace unbent::cuda {
namespace {

/// How many of the node's first inputs it rounds to float16.
size_t rounded_inputs(const Node& node, Rounding rounding) {
  // Rotating or normalising might bring an element back into range.
  if (const auto* op = node.as<AttentionOp>())
    return op->rounding == Rounding::Half && op->query_pairs == 0 ? 3 : 0;
  if (const auto* op = node.as<LayerOp>())
    return op->products[0].rounding == Rounding::Half && !op->before.norm ? 1 : 0;
  return node.as<ops::FusedConv>() != nullptr && rounding == Rounding::Half ? 1 : 0;
}

/// A product that float16 does not suit keeps its result too, for a reader of few rows rounds nothing.
bool may_write_half(const Node& node, Rounding rounding) {
  if (const auto* op = node.as<LayerOp>()) return op->products.back().uses_tensor_cores() || op->after.norm;
  if (const auto* op = node.as<AttentionOp>()) return op->rounding == Rounding::Half;
  return rounding == Rounding::Half || node.as<RowOp>() != nullptr || node.as<ops::Map>() != nullptr ||
         node.as<LookupMap>() != nullptr;
}

/// Whether the node's result holds nothing but elements of its first input, and a fill.
bool passes_on(const Node& node) {
  const auto* rows = node.as<RowOp>();
  return node.op->is_view() || (rows != nullptr && !rows->norm && !rows->has_residual);
}

bool is_only_rounded(const Value* value, const std::map<const Node*, Rounding>& nodes) {
  return std::ranges::all_of(value->users, [&](const Node* user) {
    const size_t rounded = passes_on(*user)       ? 1
                           : nodes.contains(user) ? rounded_inputs(*user, nodes.at(user))
                                                  : 0;
    return std::ranges::count(std::span(user->inputs).subspan(rounded), value) == 0 &&
           (!passes_on(*user) || is_only_rounded(user->output(), nodes));
  });
}

void store_as_half(Value* value) {
  value->fact.dtype = DType::F16;
  for (const Node* user : value->users) {
    if (user->op->is_view()) store_as_half(user->output());
  }
}

}  // namespace

void store_operands_as_half(const std::map<const Node*, Rounding>& nodes, const passes::Variance& variance) {
  for (const auto& [node, rounding] : nodes) {
    if (may_write_half(*node, rounding) && variance.varies(node->output()) &&
        node->output()->dtype() == DType::F32 && is_only_rounded(node->output(), nodes))
      store_as_half(node->output());
  }
}

}  // namespace unbent::cuda
