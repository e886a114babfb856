#pragma once

#include <functional>

#include "ir/builder.h"

namespace unbent::passes {

/// Applies rules to a graph, and counts the rewrites so that a wrong result can be bisected.
class Rewriter {
 public:
  /// Looks at `node`. If it matches, builds what replaces its outputs with `b`, which adds just
  /// before it, and returns those values; if not, returns none. It must make progress: replacing a
  /// node by an equal one ends nothing, and is ignored.
  using Rule = Values (*)(Builder& b, const Node& node);

  struct NamedRule {
    std::string_view name;
    Rule rule;
  };

  explicit Rewriter(Graph& graph) : graph_(graph) {}

  Graph& graph() const { return graph_; }

  /// Tries the rules in order on each node from first to last, new nodes included, until none
  /// applies. Nodes are erased as soon as they lose their last user, so `users` is exact.
  void apply(std::initializer_list<NamedRule> rules);

  /// For passes that are not one rule on one node. Call `admit` before each change, and make the
  /// change only if it returns true.
  bool admit(std::string_view name, const Node& node);
  Builder builder_at(Node* node) const;
  /// Redirects the users, and erases what that leaves unused.
  void replace(Value* old_value, Value* new_value);

  /// Gives a node another op and other inputs for the same outputs, and erases what that leaves unused.
  void rewrite_in_place(Node* node, OpPtr op, const Values& inputs);

  /// Makes no rewrite past this many.
  int64_t limit = INT64_MAX;
  /// If set, hears of each rewrite that is made.
  std::function<void(std::string_view name, const Node& node)> observer;

 private:
  bool apply_in(Region* region, std::span<const NamedRule> rules);
  bool try_rule(const NamedRule& rule, Node* node);
  void erase_if_unused(Node* node, Sources* inherit);

  Graph& graph_;
  int64_t count_ = 0;
};

/// The only node that uses the value, if it uses it in the value's own region; else null.
Node* sole_user(const Value* value);

}  // namespace unbent::passes
