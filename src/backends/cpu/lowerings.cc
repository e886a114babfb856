#include "backends/cpu/lowerings.h"

#include <algorithm>

namespace unbent::cpu {
namespace {

const std::map<std::string_view, Lower> kLowerings = {
    // Products and windows.

    // Element-wise work and reductions.

    // Data movement.

    // Attention and recurrence.

    // Quantised products.
};

bool is_numeric_tensor(const Value* value) {
  return value->dtype() != DType::String && !value->is_sequence();
}

}  // namespace

Lowered lower(const Node& node, Lowering& with) {
  const auto found = kLowerings.find(node.op->name());
  if (found != kLowerings.end() && std::ranges::all_of(node.inputs, is_numeric_tensor) &&
      std::ranges::all_of(node.outputs, is_numeric_tensor)) {
    if (std::optional<Lowered> lowered = found->second(node, with)) return std::move(*lowered);
  }
  return lower_plainly(node, with);
}

}  // namespace unbent::cpu
