#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// Softmax along an axis, or its logarithm.
struct Softmax final : Op {
  explicit Softmax(int axis, bool logarithm = false) : axis(axis), logarithm(logarithm) {}

  std::string_view name() const override { return "Softmax"; }
  void fields(Fields& f) override { f("axis", axis)("logarithm", logarithm); }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;

  int axis;
  bool logarithm;
};

enum class NormKind : uint8_t {
  /// (x - mean) / sqrt(variance + epsilon)
  Layer,
  /// x / sqrt(mean(x * x) + epsilon)
  Rms,
  /// x / max(sqrt(sum(x * x)), epsilon)
  L2,
};

constexpr auto names_of(NormKind /*any*/) { return name_list("layer", "rms", "l2"); }

/// Normalises the first input over `axes`, which are sorted, in float32 or wider; then multiplies by the
/// second and adds the third. Those two have the rank and dtype of the first, and broadcast to its shape.
struct Norm final : Op {
  Norm(NormKind kind, std::vector<int> axes, float epsilon)
      : kind(kind), axes(std::move(axes)), epsilon(epsilon) {}

  std::string_view name() const override { return "Norm"; }
  void fields(Fields& f) override { f("kind", kind)("axes", axes)("epsilon", epsilon); }
  Facts infer(Inference& in) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t input) const override {
    return input == 0 ? Sensitivity::Hides : Sensitivity::Passes;
  }
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;

  NormKind kind;
  std::vector<int> axes;
  float epsilon;
};

}  // namespace unbent::ops
