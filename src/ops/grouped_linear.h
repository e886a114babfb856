#pragma once

#include "ops/weight_format.h"

namespace unbent::ops {

/// Each row times the matrix of the group that it chose, or zeros if there is no such group.
///
/// Inputs: float32 x [rows, K], int64 choices [rows], and the weights: [groups, K, N] of float32 or
/// half floats or, if `is_quantised`, the codes, scales and zeros of `format`, each with a leading axis of
/// groups.
struct GroupedLinear final : Op {
  enum Input : uint8_t { kX, kChoices, kWeights, kScales, kZeros };

  std::string_view name() const override { return "GroupedLinear"; }
  void fields(Fields& f) override { f("quantised", is_quantised)("", format); }
  Facts infer(Inference& in) const override;
  /// Takes any dtype that MatMul does.
  Values decompose(Builder& b, const Values& inputs) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t input) const override {
    return input == kX ? Sensitivity::Hides : Sensitivity::Passes;
  }

  bool is_quantised = false;
  WeightOnly format;
};

}  // namespace unbent::ops
