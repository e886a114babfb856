#pragma once

#include "ir/graph.h"

namespace unbent::passes {

/// The worst that a rounding error in a value can meet before the next product or norm, whose own rounding
/// hides it.
enum class Reach : uint8_t {
  /// Only continuous functions, such as ReLU, clipping, pooling and the usual activations.
  Smooth,
  /// A ranking along the value's last axis, as when a class or a token is chosen.
  Ranking,
  /// What turns rounding into another answer: a comparison, Sign, Floor, a cast to an integer, a divisor,
  /// Log.
  Jump,
};

/// The reach of each value of a graph, through loops and branches too.
class Jumps {
 public:
  /// Of the graph as it is now. Values that are added later count as reaching a jump.
  explicit Jumps(const Graph& graph);

  Reach reach_of(const Value* value) const {
    return value->id < std::ssize(reaches_) ? reaches_[value->id] : Reach::Jump;
  }

 private:
  /// These tell whether a loop's state was raised, so that its body must be walked again.
  bool walk(const Region* region);
  bool walk_control(const Node& node);
  void pass_through(const Node& node);
  bool raise(const Value* value, Reach reach);

  std::vector<Reach> reaches_;
};

}  // namespace unbent::passes
