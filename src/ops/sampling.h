#pragma once

#include "ir/op.h"

// Ops that read at positions which they work out, with no tensor of indices.

namespace unbent::ops {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

constexpr auto names_of(Interpolation /*any*/) { return name_list("nearest", "linear", "cubic"); }
constexpr auto names_of(Outside /*any*/) { return name_list("zeros", "border", "reflection"); }

/// Inputs: x [N, spatial..., C], and a grid [N, samples..., coordinates] of as many axes. Coordinates run
/// from -1 to 1, and that of the last spatial axis comes first. Gives [N, samples..., C].
struct GridSample final : Op {
  GridSample(Interpolation interpolation, Outside outside, bool align_corners)
      : interpolation(interpolation), outside(outside), align_corners(align_corners) {}

  /// Whether backends can be expected to have a kernel: float32, with up to three spatial axes.
  static bool is_common(const Values& inputs);

  std::string_view name() const override { return "GridSample"; }
  void fields(Fields& f) override { f("", interpolation)("", outside)("align_corners", align_corners); }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  bool can_fail() const override { return outside != Outside::Zeros; }
  Sensitivity sensitivity(const Values& /*inputs*/, size_t input) const override {
    return input == 1 && interpolation == Interpolation::Nearest ? Sensitivity::Jumps : Sensitivity::Passes;
  }
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;

  Interpolation interpolation;
  Outside outside;
  bool align_corners;
};

/// From [N, time, C] to [N, frames, length, C], where frame i starts at i * step.
struct Frames final : Op {
  Frames(int64_t length, int64_t step) : length(length), step(step) {}

  /// The same as a Gather, for any sizes.
  static Value* gathered(Builder& b, Value* x, const Dim& length, const Dim& step);

  std::string_view name() const override { return "Frames"; }
  void fields(Fields& f) override { f("length", length)("step", step); }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override {
    return {gathered(b, inputs[0], length, step)};
  }
  int input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const override {
    return output_axis == 0 ? 0 : kMixed;
  }
  std::optional<AxisWindow> window_along(int axis) const override {
    return axis == 1 ? std::optional(AxisWindow{length, step}) : std::nullopt;
  }
  OpPtr with_padding(const Dims& before, const Dims& after, const Dims& shape) const override;

  int64_t length;
  int64_t step;
};

}  // namespace unbent::ops
