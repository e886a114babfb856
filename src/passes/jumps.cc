#include "passes/jumps.h"

#include <algorithm>

#include "ir/core_ops.h"
#include "ops/map.h"
#include "passes/continuity.h"

namespace unbent::passes {
namespace {

/// Whether the last axis of the input is still the last one of the outputs.
bool keeps_columns(const Node& node, size_t input) {
  const Value* from = node.inputs[input];
  const Value* to = node.output();
  if (from->is_sequence() || to->is_sequence() || from->rank() == 0 || to->rank() == 0) return false;
  const int axis = node.op->input_axis(node.inputs, input, to->rank() - 1);
  return axis == from->rank() - 1 || (axis == Op::kMixed && from->dim(-1) == to->dim(-1));
}

bool is_used_and_discrete(const Value* output) {
  return !is_float(output->dtype()) && !(output->users.empty() && output->bindings.empty());
}

}  // namespace

Jumps::Jumps(const Graph& graph) : reaches_(graph.value_count(), Reach::Smooth) {
  for (const Value* result : graph.root()->results())
    raise(result, graph.results_reach_jump ? Reach::Jump : Reach::Smooth);
  while (walk(graph.root())) {
  }
}

bool Jumps::raise(const Value* value, Reach reach) {
  if (!is_float(value->dtype()) || reaches_[value->id] >= reach) return false;
  reaches_[value->id] = reach;
  return true;
}

bool Jumps::walk(const Region* region) {
  bool again = false;
  for (const Node* node = region->yield->previous; node != nullptr; node = node->previous) {
    if (node->regions.empty()) {
      pass_through(*node);
    } else {
      again |= walk_control(*node);
    }
  }
  return again;
}

bool Jumps::walk_control(const Node& node) {
  bool again = false;
  for (const Region* region : node.regions) {
    for (size_t i = 0; i < node.outputs.size(); ++i) raise(region->results()[i], reach_of(node.outputs[i]));
    again |= walk(region);
    for (size_t i = 0; i < region->params.size(); ++i) {
      const Reach next_trip = reach_of(region->params[i]);
      raise(node.inputs[i], std::max(next_trip, reach_of(node.outputs[i])));
      again |= raise(region->results()[i], next_trip);
    }
  }
  return again;
}

void Jumps::pass_through(const Node& node) {
  Reach later = Reach::Smooth;
  for (const Value* output : node.outputs) later = std::max(later, reach_of(output));
  const bool is_map = node.as<ops::Map>() != nullptr;
  if (is_map) for_each_jumping_operand(node, [&](const Value* operand) { raise(operand, Reach::Jump); });
  const bool decides = !is_map && std::ranges::any_of(node.outputs, is_used_and_discrete);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Sensitivity sensitivity = node.op->sensitivity(node.inputs, i);
    if (sensitivity == Sensitivity::Hides) continue;
    Reach reach = later == Reach::Ranking && !keeps_columns(node, i) ? Reach::Jump : later;
    if (decides)
      reach = std::max(reach, sensitivity == Sensitivity::RanksColumns ? Reach::Ranking : Reach::Jump);
    raise(node.inputs[i], sensitivity == Sensitivity::Jumps ? Reach::Jump : reach);
  }
}

}  // namespace unbent::passes
