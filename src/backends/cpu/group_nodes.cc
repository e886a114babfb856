#include "backends/cpu/group_nodes.h"

#include <algorithm>
#include <unordered_set>

#include "ir/core_ops.h"

namespace unbent::cpu {

void group_nodes(Graph& graph, std::span<Node* const> nodes, std::string_view label) {
  Node* place = nodes.back()->next;
  const std::unordered_set<const Node*> inside(nodes.begin(), nodes.end());
  const auto is_inside = [&](const Node* user) { return inside.contains(user); };
  const auto redirect_outside = [&](const Value* from, Value* to) {
    const std::vector<Node*> users = from->users;
    const std::vector<int> used_as = from->used_as;
    for (size_t i = 0; i < users.size(); ++i) {
      if (!is_inside(users[i])) graph.set_input(users[i], used_as[i], to);
    }
  };
  // The outside gets views of its own, so that each result is written once.
  for (size_t i = nodes.size(); i-- > 0;) {
    const Node* view = nodes[i];
    if (!view->op->is_view() || std::ranges::all_of(view->output()->users, is_inside)) continue;
    place = graph.insert(place, view->op, view->inputs, {view->output()->fact});
    redirect_outside(view->output(), place->output());
  }

  Region* region = graph.new_region(place->parent);
  Values results;
  Facts facts;
  Sources sources;
  for (Node* node : nodes) {
    graph.move_before(node, region->yield);
    sources.insert(sources.end(), node->sources.begin(), node->sources.end());
    if (std::ranges::all_of(node->output()->users, is_inside)) continue;
    results.push_back(node->output());
    facts.push_back(node->output()->fact);
  }
  Node* group =
      graph.insert(place, std::make_shared<Group>(std::string(label)), {}, std::move(facts), {region});
  group->sources = std::move(sources);
  for (size_t i = 0; i < results.size(); ++i) redirect_outside(results[i], group->outputs[i]);
  graph.set_results(region, results);
}

bool is_in_group(const Node& node) {
  return node.parent->owner != nullptr && node.parent->owner->as<Group>() != nullptr;
}

}  // namespace unbent::cpu
