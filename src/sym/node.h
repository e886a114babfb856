#pragma once

#include "sym/dim.h"

// What the files of this folder share. Nothing outside it includes this.

namespace unbent {

struct Dim::Node {
  Kind kind = Kind::Symbol;
  Dims operands;
  Digest digest;
  Bounds bounds;
  std::vector<int> symbols;
  std::string name;
  int depth = 0;
  /// Leaves of the tree as written out, capped.
  int weight = 1;
  bool may_overflow = false;
};

struct DimFactory {
  /// The operation as it stands, or a constant if its bounds meet.
  static Dim make(Dim::Kind kind, Dims operands);
  static Dim wrap(Dim::Node node);
  static const Dim::Node* node(const Dim& dim) { return dim.node_.get(); }

  /// If not, the expression is taken to have its mathematical value: sizes of real tensors, and
  /// their products, are far from the ends of int64.
  static bool may_overflow(const Dim& dim) { return dim.node_ && dim.node_->may_overflow; }
};

struct Monomial {
  int64_t coefficient = 0;
  /// Sorted by digest; none for the constant term.
  Dims factors;
};

/// The leading term first.
using Polynomial = std::vector<Monomial>;

Polynomial terms_of(const Dim& dim);
Dim sum_of(Polynomial terms);

/// The polynomial q for which q * b is a.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);

}  // namespace unbent
