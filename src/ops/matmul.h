#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// [..., M, K] times [..., K, N]. The inputs have one dtype and one rank, at least 2, and a size of 1
/// broadcasts on the leading axes.
struct MatMul final : Op {
  std::string_view name() const override { return "MatMul"; }
  Facts infer(Inference& in) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Hides;
  }
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
};

}  // namespace unbent::ops
