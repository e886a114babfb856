#include "compile/describe.h"

namespace unbent {
namespace {

std::vector<Inspection::Value> describe(const Values& values) {
  std::vector<Inspection::Value> described;
  for (const Value* value : values) {
    described.push_back({value->constant() != nullptr ? -1 : value->id, to_string(value->fact)});
  }
  return described;
}

}  // namespace

std::vector<Inspection::Node> describe(const Graph& graph, const Region& region) {
  std::vector<Inspection::Node> nodes{{.op = "Parameters", .outputs = describe(region.params)}};
  for (const Node* node = region.first; node != nullptr; node = node->next) {
    Inspection::Node described{.op = std::string(node->op->name()),
                               .attributes = node->op->attributes(),
                               .inputs = describe(node->inputs),
                               .outputs = describe(node->outputs),
                               .is_view = node->op->is_view()};
    for (const int source : node->sources) described.sources.push_back(graph.source_name(source));
    for (const Region* inner : node->regions) described.regions.push_back(describe(graph, *inner));
    nodes.push_back(std::move(described));
  }
  return nodes;
}

}  // namespace unbent
