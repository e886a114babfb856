#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// From the float32 chance that the first of each pair of classes beats the second, as [rows, pairs] in the
/// order (0, 1), (0, 2) and so on, to the probability of each class. It is the second method of Wu, Lin and
/// Weng (2004), and stops as early as libsvm does, since the models were checked with those answers.
struct CouplePairs final : Op {
  explicit CouplePairs(int64_t classes) : classes(classes) {}

  std::string_view name() const override { return "CouplePairs"; }
  void fields(Fields& f) override { f("classes", classes); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const override {
    return output_axis == 0 ? 0 : kMixed;
  }

  /// Both are dense.
  void couple(const float* chances, int64_t rows, float* probabilities) const;

  int64_t classes;
};

}  // namespace unbent::ops
