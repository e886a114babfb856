// Work that only a loop's body uses, as what was hoisted from it, is skipped if the loop has no trips. What
// does not vary stays where it is, since it is not done in each run anyway.

#include <algorithm>
#include <set>

#include "ir/core_ops.h"
#include "ops/expr.h"
#include "passes/passes.h"
#include "passes/variance.h"

namespace unbent::passes {
namespace {

/// The nodes before a loop that serve its body alone and can be left out unnoticed, in order.
std::vector<Node*> private_work(const Node* loop, const Variance& variance) {
  std::set<const Node*> chosen;
  const auto serves_body = [&](const Node* user) {
    return chosen.contains(user) || user->parent->is_within(loop->regions[0]);
  };
  const auto is_private = [&](const Value* value) {
    return variance.varies(value) && value->bindings.empty() && !value->fact.contents &&
           !value->is_sequence() && std::ranges::all_of(value->users, serves_body);
  };
  // Latest first, so that a node's users are judged before it.
  std::map<int64_t, Node*, std::greater<>> candidates;
  const auto consider = [&](const Values& values) {
    for (const Value* value : values) {
      if (value->producer != nullptr && value->region == loop->parent)
        candidates.emplace(value->producer->order, value->producer);
    }
  };
  for_each_node(loop->regions[0], [&](const Node* inner) { consider(inner->inputs); });
  consider(loop->regions[0]->results());
  std::vector<Node*> work;
  while (!candidates.empty()) {
    Node* node = candidates.extract(candidates.begin()).mapped();
    const Op& op = *node->op;
    if (!node->regions.empty() || !op.is_deterministic() || op.can_fail() || op.has_effect() ||
        !std::ranges::all_of(node->outputs, is_private))
      continue;
    chosen.insert(node);
    work.push_back(node);
    consider(node->inputs);
  }
  std::ranges::reverse(work);
  return work;
}

/// Puts the work in an If just before the loop, whose other branch gives zeros that nothing will read.
void guard(Graph& graph, Node* loop, const Dim& runs, const std::vector<Node*>& work) {
  Region* taken = graph.new_region(loop->parent);
  Region* skipped = graph.new_region(loop->parent);
  for (Node* node : work) graph.move_before(node, taken->yield);
  const auto is_outside = [&](const Node* user) { return user->parent != taken; };
  Values results;
  Facts facts;
  for (const Node* node : work) {
    for (Value* value : node->outputs) {
      if (std::ranges::none_of(value->users, is_outside)) continue;
      results.push_back(value);
      facts.push_back({.dtype = value->dtype(), .shape = value->shape()});
    }
  }
  graph.set_results(taken, results);
  Node* branch = graph.insert(loop, std::make_shared<If>(runs), {}, std::move(facts), {taken, skipped});
  branch->sources = loop->sources;
  // Only once the branch has its place, lest the builder reuse zeros from after the loop.
  Builder b(graph, skipped);
  b.sources = loop->sources;
  Values zeros;
  for (const Value* value : results) zeros.push_back(ops::zero(b, value->dtype()).expand(value->shape()));
  graph.set_results(skipped, zeros);
  for (size_t i = 0; i < results.size(); ++i) {
    for (Node* user : std::vector(results[i]->users)) {
      for (size_t input = 0; is_outside(user) && input < user->inputs.size(); ++input) {
        if (user->inputs[input] == results[i]) graph.set_input(user, input, branch->outputs[i]);
      }
    }
  }
}

}  // namespace

void guard_loop_work(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  const Variance variance(graph);
  for_each_node(graph.root(), [&](Node* node) {
    const auto* loop = node->as<Loop>();
    if (loop == nullptr) return;
    const Dim runs = both(negate(equal(loop->enter, 0)), less(0, loop->trips));
    if (runs == 1) return;
    const std::vector<Node*> work = private_work(node, variance);
    const bool costs = std::ranges::any_of(work, [](const Node* each) { return !each->op->is_view(); });
    if (costs && rewriter.admit("guard loop work", *node)) guard(graph, node, runs, work);
  });
}

}  // namespace unbent::passes
