#pragma once

#include "ops/window.h"

// Between images and the patches that a window cuts from them.

namespace unbent::ops {

/// From [planes * cells of the window, positions...] to [planes, image...]: each pixel is the sum of the
/// cells that fall on it.
struct JoinPatches final : Op {
  JoinPatches(Window window, Dims image) : window(std::move(window)), image(std::move(image)) {}

  /// Whether backends can be expected to have a kernel: float32, with up to three spatial axes.
  static bool is_common(const Values& inputs);

  std::string_view name() const override { return "JoinPatches"; }
  void fields(Fields& f) override { f("", window)("image", image); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  Values decompose(Builder& b, const Values& inputs) const override;

  Window window;
  Dims image;
};

/// Inputs: x [N, spatial..., C], offsets [N, groups * cells * axes, positions...] and maybe factors
/// [N, groups * cells, positions...]. Gives [N, positions..., cells * C]: each cell of each window, moved by
/// the offsets of its group of channels and interpolated linearly, with zeros around the image.
struct DeformedPatches final : Op {
  DeformedPatches(Window window, int64_t groups) : window(std::move(window)), groups(groups) {}

  /// Whether backends can be expected to have a kernel: float32, with up to three spatial axes.
  static bool is_common(const Values& inputs);

  std::string_view name() const override { return "DeformedPatches"; }
  void fields(Fields& f) override { f("", window)("groups", groups, 1); }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const override {
    return output_axis == 0 ? 0 : kMixed;
  }

  Window window;
  int64_t groups;
};

}  // namespace unbent::ops
