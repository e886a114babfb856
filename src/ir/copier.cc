#include "ir/copier.h"

#include "ir/core_ops.h"

namespace unbent {

Value* Copier::matched(const Value* original) const {
  return original->constant() != nullptr ? target_.constant(*original->constant()) : copies_.at(original);
}

Values Copier::matched(Values originals) const {
  for (Value*& value : originals) value = matched(value);
  return originals;
}

Node* Copier::copy(const Node& node, Region* into) {
  std::vector<Region*> regions;
  for (const Region* original : node.regions) {
    Region* region = regions.emplace_back(target_.new_region(into));
    if (const auto* loop = node.as<Loop>()) target_.bind_iteration(loop->iteration, region);
    for (const Value* param : original->params) match(param, target_.add_param(region, param->fact));
    for (const Node* inner : original->nodes()) copy(*inner, region);
    target_.set_results(region, matched(original->results()));
  }
  Facts facts;
  for (const Value* output : node.outputs) facts.push_back(output->fact);
  Node* copied =
      target_.insert(into->yield, node.op, matched(node.inputs), std::move(facts), std::move(regions));
  copied->checked = node.checked;
  // Errors and profiles name a node by its first source.
  if (!node.sources.empty()) copied->sources = {target_.add_source(source_.source_name(node.sources[0]))};
  for (size_t i = 0; i < node.outputs.size(); ++i) match(node.outputs[i], copied->outputs[i]);
  return copied;
}

}  // namespace unbent
