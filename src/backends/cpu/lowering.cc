#include "backends/cpu/lowering.h"

#include <algorithm>

#include "backends/common/backend.h"

namespace unbent::cpu {
namespace {

struct Listed {
  Lower lower;
  TakesTiles takes_tiles;
  TakesSlabs takes_slabs;
};

/// Filled before `main`, and never destroyed: other threads may still be loading models at exit.
auto& lowerings() {
  static auto& all = *new std::map<std::type_index, std::vector<Listed>>;
  return all;
}

bool is_numeric_tensor(const Value* value) {
  return value->dtype() != DType::String && !value->is_sequence();
}

std::span<const Listed> lowerings_of(const Node& node) {
  const Op& op = *node.op;
  const auto found = lowerings().find(typeid(op));
  if (found == lowerings().end() || !std::ranges::all_of(node.inputs, is_numeric_tensor) ||
      !std::ranges::all_of(node.outputs, is_numeric_tensor)) {
    return {};
  }
  return found->second;
}

}  // namespace

void add_lowering(std::type_index op, Lower lower, TakesTiles takes_tiles, TakesSlabs takes_slabs) {
  lowerings()[op].push_back({lower, takes_tiles, takes_slabs});
}

bool takes_tiles(const Node& node) {
  return std::ranges::any_of(lowerings_of(node), [&](const Listed& listed) {
    return listed.takes_tiles != nullptr && listed.takes_tiles(node);
  });
}

bool takes_slabs(const Node& node) {
  return std::ranges::any_of(lowerings_of(node), [&](const Listed& listed) {
    return listed.takes_slabs != nullptr && listed.takes_slabs(node);
  });
}

Lowered lower(const Node& node, Lowering& with) {
  for (const Listed& listed : lowerings_of(node)) {
    if (std::optional<Lowered> lowered = listed.lower(node, with)) return std::move(*lowered);
  }
  return lower_plainly(node, with.sizes);
}

}  // namespace unbent::cpu
