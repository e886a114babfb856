#pragma once

#include "ir/graph.h"

namespace unbent {

/// Copies nodes as they are, with their regions and facts, from one graph into another. Symbols keep their
/// ids, so the target must have every symbol of the source.
class Copier {
 public:
  Copier(const Graph& source, Graph& target) : source_(source), target_(target) {}

  /// Says what stands for a value of the source.
  void match(const Value* original, Value* copied) { copies_[original] = copied; }
  bool has_match(const Value* original) const { return copies_.contains(original); }
  /// For a constant, or a value that was matched or whose node was copied.
  Value* matched(const Value* original) const;

  /// Adds at the end of `into`. What the node takes from outside must have a match.
  Node* copy(const Node& node, Region* into);

 private:
  Values matched(Values originals) const;

  const Graph& source_;
  Graph& target_;
  std::map<const Value*, Value*> copies_;
};

}  // namespace unbent
