#pragma once

#include "passes/padding/rows.h"
#include "passes/variance.h"

// What an attention's biases say of the rows, as values for each run. Only their numbers count, so it does
// not matter how a model spells its mask.

namespace unbent::passes::padding {

/// Whether it is a float32 attention with a bias for each key that changes from run to run.
bool is_masked_attention(const Node& node, const Variance& variance);

/// The axes along which its sequences may lie, the likeliest first. The last is -1, for a batch of one.
std::vector<int> possible_batch_axes(const Node& attention, const Variance& variance);
RowSpace space_of_keys(const Node& attention, int batch_axis);

/// An attention's biases, in two parts.
struct Biases {
  Biases(Builder& b, const Node& attention, const Variance& variance);

  /// What the masks make of a score of zero.
  ops::Expr levels;
  /// The biases that are fixed and differ from head to head, which would make the levels many times larger.
  Values others;
};

/// Bools [batch, length], or with a size of 1 for either. A key is hidden where its level is below -depth.
struct Sight {
  Sight(const ops::Expr& levels, const ops::Expr& depth, int batch_axis);

  /// The keys that are seen by a query from which any is hidden.
  ops::Expr seen;
  /// The queries that may need every key: those from which none is hidden, and those for which no level is
  /// above -kLowestPeak.
  ops::Expr greedy;

  static constexpr double kLowestPeak = 100;
};

/// Whether any element is true, for each sequence and each index along `axis`.
ops::Expr any_along(const ops::Expr& truths, int batch_axis, int axis);

}  // namespace unbent::passes::padding
