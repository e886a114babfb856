#include "backends/cuda/half_operands.h"

#include <algorithm>

#include "backends/cuda/row_op.h"
#include "ops/attention.h"
#include "ops/linear.h"
#include "ops/map.h"

namespace unbent::cuda {
namespace {

/// How many of the node's first inputs it rounds to float16.
size_t rounded_inputs(const Node& node) {
  if (node.as<ops::Attention>() != nullptr) return 3;
  return ops::as_product(*node.op) != nullptr ? 1 : 0;
}

/// Whether the node's result holds nothing but elements of its first input, and a fill.
bool passes_on(const Node& node) {
  const auto* rows = node.as<RowOp>();
  return node.op->is_view() || (rows != nullptr && !rows->norm && !rows->has_residual);
}

bool is_only_rounded(const Value* value, const std::set<const Node*>& nodes) {
  return std::ranges::all_of(value->users, [&](const Node* user) {
    const size_t rounded = passes_on(*user) ? 1 : nodes.contains(user) ? rounded_inputs(*user) : 0;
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

void store_operands_as_half(const std::set<const Node*>& nodes) {
  for (const Node* node : nodes) {
    const bool can_write_half =
        rounded_inputs(*node) > 0 || node->as<RowOp>() != nullptr || node->as<ops::Map>() != nullptr;
    if (can_write_half && node->output()->dtype() == DType::F32 && is_only_rounded(node->output(), nodes))
      store_as_half(node->output());
  }
}

}  // namespace unbent::cuda
