#include "onnx/read/normalise.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/check.h"
#include "onnx/import/operators/families.h"
#include "onnx/import/unread.h"
#include "onnx/read/embedding_bags.h"

namespace unbent::onnx {
namespace {

bool is_identity(const SourceNode& node) { return node.op_type == "Identity" && node.domain.empty(); }

bool is_random(const SourceNode& node) {
  const std::string_view op = node.op_type;
  return op.starts_with("Random") || op == "Bernoulli" || op == "Multinomial" || op == "Dropout";
}

class Normaliser {
 public:
  explicit Normaliser(Model& model)
      : model_(model), producer_(model.values.size(), -1), alias_(model.values.size()) {
    std::iota(alias_.begin(), alias_.end(), 0);
  }

  void run() {
    sort(model_.graph);
    simplify(model_.graph);
    keep_what_is_needed();
  }

  void keep_what_is_needed() {
    for (SourceValue& value : model_.values) value.used = false;
    prune(model_.graph);
    for (size_t index = model_.static_nodes.size(); index-- > 0;) keep_if_needed(model_.static_nodes[index]);
    if (unsupported_.empty()) return;
    std::string list;
    for (const std::string& name : unsupported_) list += (list.empty() ? "" : ", ") + name;
    fail("unsupported operator{}: {}", unsupported_.size() == 1 ? "" : "s", list);
  }

 private:
  void find_captures(SourceGraph& graph) const {
    ValueIds defined = {kAbsent};
    ValueIds used;
    for (const Port& input : graph.inputs) defined.push_back(input.id);
    for (const Port& output : graph.outputs) used.push_back(output.id);
    for (const SourceNode& node : graph.nodes) {
      defined.insert(defined.end(), node.outputs.begin(), node.outputs.end());
      for (const ValueId id : uses_of(node)) used.push_back(id);
    }
    std::ranges::sort(defined);
    std::erase_if(used, [&](ValueId id) {
      return std::ranges::binary_search(defined, id) || model_.values[id].is_static();
    });
    std::ranges::sort(used);
    used.erase(std::unique(used.begin(), used.end()), used.end());
    graph.captures = std::move(used);
  }

  void set_producers(const SourceGraph& graph, bool known) {
    for (size_t index = 0; index < graph.nodes.size(); ++index) {
      for (const ValueId id : graph.nodes[index].outputs) {
        if (id != kAbsent) producer_[id] = known ? static_cast<int>(index) : -1;
      }
    }
  }

  /// Keeps the file's order wherever it is valid.
  std::vector<int> running_order(const std::vector<SourceNode>& nodes) const {
    enum Mark : uint8_t { kNew, kWaiting, kPlaced };
    std::vector<Mark> marks(nodes.size(), kNew);
    std::vector<int> order;
    std::vector<int> stack(nodes.size());
    std::iota(stack.rbegin(), stack.rend(), 0);
    while (!stack.empty()) {
      const int index = stack.back();
      if (marks[index] != kNew) {
        if (marks[index] == kWaiting) order.push_back(index);
        marks[index] = kPlaced;
        stack.pop_back();
        continue;
      }
      marks[index] = kWaiting;
      for (const ValueId id : uses_of(nodes[index])) {
        const int producer = producer_[id];
        if (producer < 0 || marks[producer] == kPlaced) continue;
        if (marks[producer] == kWaiting)
          fail("the graph has a cycle through the value '{}'", model_.values[id].name);
        stack.push_back(producer);
      }
    }
    return order;
  }

  void sort(SourceGraph& graph) {
    for (SourceNode& node : graph.nodes) {
      for (SourceGraph& inner : node.graphs) {
        sort(inner);
        find_captures(inner);
      }
    }
    set_producers(graph, true);
    const std::vector<int> order = running_order(graph.nodes);
    set_producers(graph, false);
    if (std::ranges::is_sorted(order)) return;
    std::vector<SourceNode> sorted;
    sorted.reserve(order.size());
    for (const int index : order) sorted.push_back(std::move(graph.nodes[index]));
    graph.nodes = std::move(sorted);
  }

  bool is_static(const SourceNode& node) const {
    return node.control == Control::None && node.graphs.empty() && !is_random(node) &&
           std::ranges::all_of(node.inputs,
                               [&](ValueId id) { return id == kAbsent || model_.values[id].is_static(); });
  }

  void follow_alias(ValueId& id) const { id = id == kAbsent ? kAbsent : alias_[id]; }

  /// Whether the node leaves its graph.
  bool absorb(SourceNode& node) {
    for (ValueId& id : node.inputs) follow_alias(id);
    for (SourceGraph& inner : node.graphs) simplify(inner);
    if (is_identity(node)) {
      if (node.outputs.front() != kAbsent) alias_[node.outputs.front()] = node.inputs.front();
      return true;
    }
    if (!is_static(node)) return false;
    for (const ValueId id : node.outputs) {
      if (id != kAbsent) model_.values[id].static_node = static_cast<int>(model_.static_nodes.size());
    }
    model_.static_nodes.push_back(std::move(node));
    return true;
  }

  void simplify(SourceGraph& graph) {
    auto kept = graph.nodes.begin();
    for (SourceNode& node : graph.nodes) {
      if (!absorb(node)) std::swap(*kept++, node);
    }
    graph.nodes.erase(kept, graph.nodes.end());
    for (Port& output : graph.outputs) follow_alias(output.id);
  }

  bool is_used(ValueId id) const { return id != kAbsent && model_.values[id].used; }

  void use(ValueId id) {
    if (id != kAbsent) model_.values[id].used = true;
  }

  /// Drops the unused results of an If, and the unused scan outputs of a Loop.
  void drop_unused_outputs(SourceNode& node) const {
    if (node.control != Control::If && node.control != Control::Loop) return;
    const bool is_loop = node.control == Control::Loop;
    const int64_t states = is_loop ? std::ssize(node.inputs) - 2 : 0;
    for (int64_t index = std::ssize(node.outputs) - 1; index >= states; --index) {
      if (is_used(node.outputs[index])) continue;
      node.outputs.erase(node.outputs.begin() + index);
      for (SourceGraph& graph : node.graphs)
        graph.outputs.erase(graph.outputs.begin() + index + (is_loop ? 1 : 0));
    }
  }

  bool is_needed(const SourceNode& node) const {
    return std::ranges::any_of(node.outputs, [&](ValueId id) { return is_used(id); });
  }

  /// Desugaring has checked what it made, and a plugin judges its own nodes.
  void check_support(const SourceNode& node) {
    if (node.import == nullptr && node.domain == "com.microsoft.nchwc") {
      fail(
          "unsupported operator: {}.{}. ONNX Runtime saved this file after rearranging it in its NCHWc "
          "layout, "
          "which suits only the machine that saved it; use the original model",
          node.domain, node.op_type);
    }
    if (node.import == nullptr) {
      unsupported_.insert(fmt::format("{}{}{} (opset {})", node.domain, node.domain.empty() ? "" : ".",
                                      node.op_type, node.opset));
    }
    const Operator* entry = find_operator(node.domain, node.op_type, node.opset);
    if (entry == nullptr || node.import == import_custom) return;
    try {
      refuse_unread(model_, node, entry->reads);
    } catch (const Error& error) {
      model_.blame(node, error.what());
    }
  }

  void keep_if_needed(SourceNode& node) {
    if (!is_needed(node)) return;
    check_support(node);
    drop_unused_outputs(node);
    for (const ValueId id : node.inputs) use(id);
    for (SourceGraph& inner : node.graphs) {
      prune(inner);
      find_captures(inner);
    }
    mark_embedding_bag(node);
  }

  void prune(SourceGraph& graph) {
    for (const Port& output : graph.outputs) use(output.id);
    for (size_t index = graph.nodes.size(); index-- > 0;) keep_if_needed(graph.nodes[index]);
    std::erase_if(graph.nodes, [&](const SourceNode& node) { return !is_needed(node); });
  }

  Model& model_;
  /// Of each value that a node of the graph being sorted makes, that node's index; else -1.
  std::vector<int> producer_;
  ValueIds alias_;
  std::set<std::string> unsupported_;
};

}  // namespace

void normalise(Model& model) { Normaliser(model).run(); }

Model with_only_outputs(const Model& model, std::span<const size_t> positions) {
  Model part = model;
  part.graph.outputs.clear();
  for (const size_t position : positions) part.graph.outputs.push_back(model.graph.outputs.at(position));
  Normaliser(part).keep_what_is_needed();
  return part;
}

}  // namespace unbent::onnx
