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

/// The same for two matrices of int8 or uint8, each less its scalar zero point, which are the last two
/// inputs. Gives int32.
struct ByteMatMul final : Op {
  std::string_view name() const override { return "ByteMatMul"; }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override {
    return input < 2 ? MatMul().input_axis(inputs, input, output_axis) : kUnrelated;
  }
};

}  // namespace unbent::ops
