#include "onnx/model.h"

#include <algorithm>

#include "base/check.h"

namespace unbent::onnx {

const Attribute* SourceNode::find(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &Attribute::name);
  return found != attributes.end() ? &*found : nullptr;
}

ValueId Model::add_value(std::string_view name) {
  values.push_back({.name = name});
  return static_cast<ValueId>(values.size()) - 1;
}

std::string Model::name_of(const SourceNode& node) const {
  if (!node.name.empty()) return std::string(node.name);
  const auto output = std::ranges::find_if(node.outputs, [](ValueId id) { return id != kAbsent; });
  if (output == node.outputs.end()) return std::string(node.op_type);
  return fmt::format("{} = {}", values[*output].name, node.op_type);
}

void Model::blame(const SourceNode& node, std::string_view message) const {
  if (node.name.empty()) fail("node '{}': {}", name_of(node), message);
  fail("node '{}' ({}): {}", node.name, node.op_type, message);
}

ValueIds uses_of(const SourceNode& node) {
  ValueIds uses = node.inputs;
  std::erase(uses, kAbsent);
  for (const SourceGraph& graph : node.graphs) {
    uses.insert(uses.end(), graph.captures.begin(), graph.captures.end());
  }
  return uses;
}

ValueIds live_values(const Model& model, const SourceGraph& graph, size_t position) {
  std::vector<bool> live(model.values.size());
  const auto mark = [&](ValueId id, bool is_live) {
    if (id != kAbsent) live[id] = is_live;
  };
  for (const Port& output : graph.outputs) mark(output.id, true);
  for (size_t index = graph.nodes.size(); index-- > position;) {
    for (const ValueId id : graph.nodes[index].outputs) mark(id, false);
    for (const ValueId id : uses_of(graph.nodes[index])) mark(id, true);
  }
  ValueIds ids;
  for (size_t id = 0; id < live.size(); ++id) {
    if (live[id] && !model.values[id].is_static()) ids.push_back(static_cast<ValueId>(id));
  }
  return ids;
}

}  // namespace unbent::onnx
