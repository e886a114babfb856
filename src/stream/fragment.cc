#include "stream/fragment.h"

#include <algorithm>

#include "ir/core_ops.h"

namespace unbent::stream {

Fragment::Fragment(const Timeline& timeline, const Holdings& holdings)
    : timeline_(timeline), holdings_(holdings) {
  // A symbol is known by its number, so the source's sizes hold here once those numbers are taken.
  while (graph_->symbol_count() < timeline.graph().symbol_count()) graph_->new_symbol("unused");
}

Value* Fragment::add_parameter(Argument argument, Fact fact) {
  arguments_.push_back(std::move(argument));
  return graph_->add_param(graph_->root(), std::move(fact));
}

Dim Fragment::steps() {
  if (!steps_) {
    steps_ = graph_->new_symbol("steps", {.low = 1});
    add_parameter({Argument::Kind::Steps}, {.dtype = DType::U8, .shape = {*steps_}});
  }
  return *steps_;
}

Value* Fragment::copy(Value* value) {
  if (value->constant() == nullptr) copy_all({.values = {value}});
  return copier.matched(value);
}

void Fragment::prepare_for(const Node& node) {
  Needs needs = needs_of(timeline_.graph(), &node);
  std::erase_if(needs.values, [&](const Value* value) { return timeline_.timing(value) == Timing::Timed; });
  std::erase_if(needs.symbols, [&](int symbol) { return timeline_.clock().knows(symbol); });
  copy_all(std::move(needs));
}

/// The Require nodes that a checked node may rely on.
std::vector<const Node*> Fragment::checks_before(const Node& node) const {
  std::vector<const Node*> checks;
  const Timing timing = timeline_.timing(node);
  for (const Node* earlier = node.previous; earlier != nullptr; earlier = earlier->previous) {
    if (earlier->as<Require>() != nullptr && timeline_.timing(*earlier) <= timing) checks.push_back(earlier);
  }
  return checks;
}

void Fragment::copy_all(Needs needs) {
  const Graph& source = timeline_.graph();
  std::vector<const Node*> nodes;
  const auto want = [&](const Node* node) {
    if (!copied_nodes_.insert(node).second) return;
    nodes.push_back(node);
    const Needs own = needs_of(source, node);
    needs.values.insert(needs.values.end(), own.values.begin(), own.values.end());
    needs.symbols.insert(needs.symbols.end(), own.symbols.begin(), own.symbols.end());
  };
  while (!needs.values.empty() || !needs.symbols.empty()) {
    for (const int symbol : std::exchange(needs.symbols, {})) {
      Value* binder = source.symbol_value(symbol);
      if (!timeline_.clock().knows(symbol)) {
        needs.values.push_back(binder);
      } else if (graph_->symbol_region(symbol) == nullptr) {
        const Binding& binding = *std::ranges::find(binder->bindings, symbol, &Binding::symbol);
        const Dim length =
            (binding.from_contents ? binder->fact.contents.value_or(Dims()) : binder->shape())[binding.index];
        add_parameter({Argument::Kind::Length, 0, length}, {.dtype = DType::U8, .shape = {length}});
      }
    }
    for (const Value* value : std::exchange(needs.values, {})) {
      if (copier.has_match(value)) continue;
      if (const auto held = holdings_.find(value); held != holdings_.end()) {
        copier.match(value, add_parameter(held->second, value->fact));
        continue;
      }
      if (value->producer->checked && !copied_nodes_.contains(value->producer)) {
        for (const Node* check : checks_before(*value->producer)) want(check);
      }
      want(value->producer);
    }
  }
  std::ranges::sort(nodes, {}, &Node::order);
  for (const Node* node : nodes) copier.copy(*node, graph_->root());
}

std::unique_ptr<Graph> Fragment::finish(const Values& results) {
  graph_->set_results(graph_->root(), results);
  return std::move(graph_);
}

}  // namespace unbent::stream
