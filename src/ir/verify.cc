#include <algorithm>
#include <cstdlib>

#include "ir/core_ops.h"
#include "ir/graph.h"

namespace unbent {
namespace {

bool is_available(const Value* value, const Node* point) {
  if (value->constant() != nullptr) return true;
  if (value->producer != nullptr)
    return value->producer->parent != nullptr && dominates(value->producer, point);
  return value->region != nullptr && point->parent->is_within(value->region);
}

bool same_type(const Fact& a, const Fact& b) {
  return a.dtype == b.dtype && a.shape.size() == b.shape.size() &&
         a.elements.has_value() == b.elements.has_value();
}

bool same_types(const Values& a, const Values& b) {
  return std::ranges::equal(a, b, [](const Value* x, const Value* y) { return same_type(x->fact, y->fact); });
}

/// Equal sizes may be spelled differently after a rewrite, so only constants are compared.
bool may_agree(const Fact& a, const Fact& b) {
  return same_type(a, b) && std::ranges::equal(a.shape, b.shape, [](const Dim& x, const Dim& y) {
           return !x.is_constant() || !y.is_constant() || x == y;
         });
}

const char* check_control_flow(const Node* node) {
  if (node->regions.size() != (node->as<If>() != nullptr                                     ? 2
                               : node->as<Loop>() != nullptr || node->as<Group>() != nullptr ? 1
                                                                                             : 0)) {
    return "has the wrong number of regions";
  }
  for (const Region* region : node->regions) {
    if (region->owner != node || region->outer != node->parent)
      return "has a region that is not linked to it";
    if (!same_types(region->results(), node->outputs)) return "has results that differ from its outputs";
    if (!same_types(region->params, node->inputs)) return "has parameters that differ from its inputs";
  }
  return nullptr;
}

const char* find_fault(Graph& graph, const Node* node) {
  if (node->next != nullptr && (node->next->previous != node || node->next->order <= node->order)) {
    return "is out of order";
  }
  if (node->places.size() != node->inputs.size()) return "has inputs that the graph did not give it";
  for (int index = 0; index < std::ssize(node->inputs); ++index) {
    const Value* input = node->inputs[index];
    if (!is_available(input, node)) return "uses a value that is not available";
    const int place = node->places[index];
    if (place >= std::ssize(input->users) || input->users[place] != node || input->used_as[place] != index)
      return "is not among the users of its input";
  }
  for (const int symbol : needs_of(graph, node).symbols) {
    const Value* binder = graph.symbol_value(symbol);
    if (binder != nullptr ? !is_available(binder, node)
                          : !node->parent->is_within(graph.symbol_region(symbol))) {
      return "uses a symbol that is not bound";
    }
  }
  if (const char* fault = check_control_flow(node)) return fault;
  if (!node->regions.empty()) return nullptr;

  Inference inference(graph, node->inputs);
  const bool agrees =
      std::ranges::equal(node->op->infer(inference), node->outputs, may_agree, {}, &Value::fact);
  return agrees ? nullptr : "has outputs that its op would not give";
}

void verify(Graph& graph, const Region* region) {
  for (const Node* node = region->first; node != nullptr; node = node->next) {
    if (const char* fault = node->parent != region ? "is in the wrong region" : find_fault(graph, node)) {
      throw InternalError(fmt::format("invalid graph: {} %{} {}", node->op->name(),
                                      node->outputs.empty() ? -1 : node->output()->id, fault));
    }
    for (const Region* inner : node->regions) verify(graph, inner);
  }
}

}  // namespace

void verify(Graph& graph) { verify(graph, graph.root()); }

bool verifier_enabled() {
  static const bool enabled = [] {
    const char* setting = std::getenv("UNBENT_VERIFY");
    return setting != nullptr && std::string_view(setting) == "1";
  }();
  return enabled;
}

}  // namespace unbent
