#pragma once

#include "ir/builder.h"

namespace unbent::onnx {

class Subregion;

/// What passes over a loop's body have shown about one number that it carries: a size of a state,
/// the length of a sequence, or a scalar. Each field only ever gets weaker.
struct Generalisation {
  bool varies = false;
  /// The numbers of a group are equal in every iteration.
  int group = 0;
  /// 1, 0, or INT64_MIN for none.
  int64_t low = 1;

  bool operator==(const Generalisation&) const = default;
};

using Generalisations = std::vector<Generalisation>;

/// Finds the facts of a loop's states by fixpoint: assume that they keep those of their initial
/// values, import the body, weaken what it changes, and repeat.
class LoopStates {
 public:
  /// No state is null. Adds to `b` what reads the scalars among them.
  LoopStates(Builder& b, Values initial, Generalisations& generalisations);

  const Values& initial() const { return initial_; }

  /// Starts a pass: adds the parameters to the body, and gives them.
  const Values& assume(Subregion& body);
  /// Whether the body's results, which it may replace, bear the assumptions out. If not, they are
  /// weakened. Throws Undecidable for a state whose rank or type changes.
  bool confirm(Subregion& body, Values& results);
  /// With new symbols for the numbers that vary.
  Facts facts() const;

 private:
  bool confirm_type(Subregion& body, size_t state, Value*& result);
  void regroup(const Dims& numbers);
  void weaken_bounds(const Dims& before, const Dims& after);

  Builder& b_;
  Values initial_;
  Generalisations& generalisations_;
  /// Of each sequence.
  std::vector<std::optional<Elements>> elements_;
  Values params_;
};

}  // namespace unbent::onnx
