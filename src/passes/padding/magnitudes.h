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

  const Trunk& trunk_;
  std::map<const Value*, double> known_;
  /// How many of the trunk's nodes have their bounds.
  size_t reached_ = 0;
  Values assumed_;
};

// The rules that it follows, for one node at a time. `known` gives a bound on an input.
using KnownMagnitude = FunctionRef<double(Value*)>;

double magnitude_of(const Tensor& constant);
/// With bounds `a`, `b` and `c` on the operands, and before it is rounded to its dtype.
double magnitude_of_step(const Formula& formula, const Step& step, double a, double b, double c);
/// For a node with one output that is neither a Map nor an Attention.
double magnitude_of_result(const Node& node, KnownMagnitude known);
/// As Magnitudes::of_scores.
double magnitude_of_scores(const Node& attention, KnownMagnitude known, bool closely);

/// A bound on the L2 norm along the last axis, if the value is a head of a projection of a norm's result.
std::optional<double> head_length(const Value* value);

}  // namespace unbent::passes::padding
