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

Value* Fragment::matched(const Value* source) {
  return source->constant() != nullptr ? b.constant(*source->constant()) : copies_.at(source);
}

Value* Fragment::copy(Value* value) {
  if (value->constant() == nullptr) copy_all({.values = {value}});
  return matched(value);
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
      if (copies_.contains(value)) continue;
      if (const auto held = holdings_.find(value); held != holdings_.end()) {
        match(value, add_parameter(held->second, value->fact));
        continue;
      }
      if (value->producer->checked && !copied_nodes_.contains(value->producer)) {
        for (const Node* check : checks_before(*value->producer)) want(check);
      }
      want(value->producer);
    }
  }
  std::ranges::sort(nodes, {}, &Node::order);
  for (const Node* node : nodes) copy_node(*node, graph_->root());
}

void Fragment::copy_node(const Node& node, Region* into) {
  const auto all_matched = [this](const Values& values) {
    Values copied(values.size());
    std::ranges::transform(values, copied.begin(), [this](const Value* value) { return matched(value); });
    return copied;
  };
  std::vector<Region*> regions;
  for (const Region* original : node.regions) {
    Region* region = regions.emplace_back(graph_->new_region(into));
    if (const auto* loop = node.as<Loop>()) graph_->bind_iteration(loop->iteration, region);
    for (const Value* param : original->params) match(param, graph_->add_param(region, param->fact));
    for (const Node* inner : original->nodes()) copy_node(*inner, region);
    graph_->set_results(region, all_matched(original->results()));
  }
  Facts facts;
  for (const Value* output : node.outputs) facts.push_back(output->fact);
  Node* copied =
      graph_->insert(into->yield, node.op, all_matched(node.inputs), std::move(facts), std::move(regions));
  copied->checked = node.checked;
  copied->sources = {graph_->add_source(name_in_model(timeline_.graph(), node))};
  for (size_t i = 0; i < node.outputs.size(); ++i) match(node.outputs[i], copied->outputs[i]);
}

std::unique_ptr<Graph> Fragment::finish(const Values& results) {
  graph_->set_results(graph_->root(), results);
  return std::move(graph_);
}

}  // namespace unbent::stream
