#pragma once

#include "passes/padding/trunk.h"

namespace unbent::passes::padding {

/// Bounds on the magnitudes in a trunk, from its weights. They hold for the rows that are never computed too,
/// and so prove that a weight of zero leaves nothing of them. Infinity means that a value could be anything,
/// NaN included.
class Magnitudes {
 public:
  /// What is taken for granted of an early value, for each run to check.
  static constexpr double kAssumed = 1e6;
  /// No larger bound counts as finite. The lowest float can take such a score and stay as it is.
  static constexpr double kLargest = 1e30;

  /// Each run must also check that no row of an attention's biases gives NaN.
  explicit Magnitudes(const Trunk& trunk) : trunk_(trunk) {}

  double of(Value* value);
  double of_step(const Node& map, int last);
  /// Before the biases, once `of` has had the queries and the keys. With `closely`, it takes longer and may
  /// be far less.
  double of_scores(const Node& attention, bool closely = false);

  /// The early values that the answers so far rest on.
  const Values& assumed() const { return assumed_; }

 private:
  /// For an early value, or one that `of` has reached.
  double known(Value* value);
  /// Only for nodes whose inputs are such values.
  double of_steps(const Node& map, int last);
  double of_result(const Node& node);
  double of_product(const Node& node);
  double of_norm(const Node& node);

  const Trunk& trunk_;
  std::map<const Value*, double> known_;
  /// How many of the trunk's nodes have their bounds.
  size_t reached_ = 0;
  Values assumed_;
};

/// A bound on the L2 norm along the last axis, if the value is a head of a projection of a norm's result.
std::optional<double> head_length(const Value* value);

}  // namespace unbent::passes::padding
