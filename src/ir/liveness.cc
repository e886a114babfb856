#include <algorithm>

#include "ir/core_ops.h"

namespace unbent {
namespace {

void for_each_symbol(const Fact& fact, FunctionRef<void(int)> visit) {
  const auto visit_all = [&](const Dim& dim) { std::ranges::for_each(dim.symbols(), visit); };
  std::ranges::for_each(fact.shape, visit_all);
  if (!fact.elements) return;
  for (const std::optional<Dim>& size : fact.elements->shape) visit_all(size.value_or(0));
}

/// Those of its attributes and of the shapes that it makes; not those of its regions' nodes.
void for_each_symbol(const Node* node, FunctionRef<void(int)> visit) {
  for (const Dim& dim : node->op->sizes()) std::ranges::for_each(dim.symbols(), visit);
  for (const Value* value : node->outputs) for_each_symbol(value->fact, visit);
  for (const Region* region : node->regions) {
    for (const Value* param : region->params) for_each_symbol(param->fact, visit);
  }
}

bool is_inside(const Region* region, const Node* node) {
  return std::ranges::any_of(node->regions, [&](const Region* own) { return region->is_within(own); });
}

class Sweeper {
 public:
  explicit Sweeper(Graph& graph) : graph_(graph), wanted_(graph.symbol_count(), false) {}

  void sweep(Region* region) {
    for (Node* node = region->yield->previous; node != nullptr;) {
      Node* current = std::exchange(node, node->previous);
      if (!is_needed(current)) {
        graph_.erase(current);
        continue;
      }
      for_each_symbol(current, [&](int symbol) { wanted_[symbol] = true; });
      for (Region* inner : current->regions) sweep(inner);
    }
  }

 private:
  bool is_needed(const Node* node) const {
    const auto is_used = [&](const Value* output) {
      return !output->users.empty() ||
             std::ranges::any_of(output->bindings, [&](const Binding& b) { return wanted_[b.symbol]; });
    };
    return std::ranges::any_of(node->outputs, is_used) || has_effect(*node);
  }

  Graph& graph_;
  std::vector<bool> wanted_;
};

}  // namespace

Needs needs_of(const Graph& graph, const Node* node) {
  Needs needs;
  const auto collect = [&](const Node* part) {
    for (Value* input : part->inputs) {
      if (input->region != nullptr && !is_inside(input->region, node)) needs.values.push_back(input);
    }
    for_each_symbol(part, [&](int symbol) {
      const Region* region = graph.symbol_region(symbol);
      const Value* binder = graph.symbol_value(symbol);
      UNBENT_CHECK(region != nullptr);
      if (!is_inside(region, node) && (binder == nullptr || binder->producer != node))
        needs.symbols.push_back(symbol);
    });
  };
  collect(node);
  std::vector<const Region*> pending(node->regions.begin(), node->regions.end());
  while (!pending.empty()) {
    const Node* part = pending.back()->first;
    pending.pop_back();
    for (; part != nullptr; part = part->next) {
      collect(part);
      pending.insert(pending.end(), part->regions.begin(), part->regions.end());
    }
  }
  return needs;
}

void sweep(Graph& graph) {
  Sweeper(graph).sweep(graph.root());
  graph.folded_.clear();
  std::erase_if(graph.constants_, [](const auto& entry) {
    if (entry.second->users.empty()) entry.second->fact.constant.reset();
    return entry.second->users.empty();
  });
}

}  // namespace unbent
