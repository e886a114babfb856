#include "passes/rewriter.h"

#include <algorithm>

#include "base/cancellation.h"
#include "ir/core_ops.h"

namespace unbent::passes {
namespace {

void add_sources(Sources& to, const Sources& from) {
  constexpr size_t kMostSources = 64;
  for (const int source : from) {
    if (to.size() < kMostSources && std::ranges::count(to, source) == 0) to.push_back(source);
  }
}

/// A node that binds a symbol may be needed for that alone; only `sweep` can tell.
bool is_unused(const Node* node) {
  return node != nullptr && node->parent != nullptr &&
         std::ranges::all_of(node->outputs,
                             [](const Value* v) { return v->users.empty() && v->bindings.empty(); }) &&
         !has_effect(*node);
}

}  // namespace

Node* sole_user(const Value* value) {
  if (value->users.empty() || value->users[0]->parent != value->region) return nullptr;
  Node* first = value->users[0];
  return std::ranges::all_of(value->users, [&](const Node* user) { return user == first; }) ? first : nullptr;
}

bool Rewriter::admit(std::string_view name, const Node& node) {
  poll_cancellation();
  if (count_ >= limit) return false;
  ++count_;
  if (observer) observer(name, node);
  return true;
}

Builder Rewriter::builder_at(Node* node) const {
  Builder builder(graph_, node);
  builder.sources = node->sources;
  return builder;
}

void Rewriter::erase_if_unused(Node* node, Sources* inherit) {
  for (std::vector<Node*> pending{node}; !pending.empty();) {
    Node* current = pending.back();
    pending.pop_back();
    if (!is_unused(current)) continue;
    if (inherit != nullptr) add_sources(*inherit, current->sources);
    graph_.erase(current);
    for (const Value* input : current->inputs) pending.push_back(input->producer);
  }
}

void Rewriter::replace(Value* old_value, Value* new_value) {
  UNBENT_CHECK(old_value->dtype() == new_value->dtype() && old_value->rank() == new_value->rank());
  if (old_value == new_value) return;
  graph_.replace_uses(old_value, new_value);
  // The names go to the node that does the work, not to a view of its result.
  Node* heir = new_value->producer;
  while (heir != nullptr && heir->op->is_view() && heir->inputs[0]->producer != nullptr)
    heir = heir->inputs[0]->producer;
  erase_if_unused(old_value->producer, heir != nullptr ? &heir->sources : nullptr);
}

void Rewriter::rewrite_in_place(Node* node, OpPtr op, const Values& inputs) {
  const Values earlier = node->inputs;
  node->op = std::move(op);
  graph_.set_inputs(node, inputs);
  for (const Value* input : earlier) erase_if_unused(input->producer, &node->sources);
}

bool Rewriter::try_rule(const NamedRule& rule, Node* node) {
  Builder builder = builder_at(node);
  const Node* earlier = node->previous;
  Values replacements;
  try {
    replacements = rule.rule(builder, *node);
  } catch (const Error&) {
    // What fails now would fail in a run too, but only if a run gets there.
    replacements.clear();
  }
  const bool applies = !replacements.empty() && replacements != node->outputs && admit(rule.name, *node);
  std::vector<Node*> added;
  for (Node* each = node->previous; each != earlier; each = each->previous) added.push_back(each);
  if (applies) {
    UNBENT_CHECK(replacements.size() == node->outputs.size());
    // Held, lest replacing one output erase what is to replace the next.
    Node holder;
    graph_.set_inputs(&holder, replacements);
    for (size_t i = 0; i < replacements.size(); ++i) replace(node->outputs[i], replacements[i]);
    graph_.set_inputs(&holder, {});
  }
  for (Node* each : added) erase_if_unused(each, nullptr);
  return applies;
}

bool Rewriter::apply_in(Region* region, std::span<const NamedRule> rules) {
  bool changed = false;
  for (Node* node = region->first; node != region->yield;) {
    poll_cancellation();
    for (Region* inner : node->regions) changed |= apply_in(inner, rules);
    Node* earlier = node->previous;
    const bool wanted = std::ranges::any_of(node->outputs, [](const Value* v) { return !v->users.empty(); });
    if (!wanted || std::ranges::none_of(rules, [&](const NamedRule& rule) { return try_rule(rule, node); })) {
      node = node->next;
      continue;
    }
    changed = true;
    // Go on with the new nodes. An erased node still points to what came before it.
    while (earlier != nullptr && earlier->parent == nullptr) earlier = earlier->previous;
    node = earlier != nullptr ? earlier->next : region->first;
  }
  return changed;
}

void Rewriter::apply(std::initializer_list<NamedRule> rules) {
  // Rules that undo each other would be a bug, but must not hang a user's process.
  constexpr int64_t kRewritesPerValue = 64;
  const int64_t users_limit = limit;
  limit = std::min(limit, count_ + kRewritesPerValue * (graph_.value_count() + 1));
  while (apply_in(graph_.root(), rules)) {
  }
  UNBENT_CHECK(count_ < limit || limit == users_limit || !verifier_enabled());
  limit = users_limit;
}

}  // namespace unbent::passes
