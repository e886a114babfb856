#pragma once

#include "passes/padding/magnitudes.h"

namespace unbent::passes::padding {

/// What the weights prove of a trunk's rows, if each run finds the early values that it assumed to be so.
struct Proof {
  /// No score of an attention is larger in magnitude, before its biases.
  double largest_score = 0;
  Values assumed;
};

/// Nothing if a row that has no weight might not be finite.
std::optional<Proof> prove(const Trunk& trunk);

/// A Bool [batch, length], from early values alone: rows with which the trunk gives what it would give with
/// all. In a sequence of which that cannot be shown, they are all.
ops::Expr kept_rows(Builder& b, const Trunk& trunk, const Proof& proof, const Variance& variance);

}  // namespace unbent::passes::padding
