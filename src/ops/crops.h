#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// Inputs: images [N, C, H, W], the int64 image of each crop [crops], and where its rows [crops, h] and its
/// columns [crops, w] lie, in pixels. Gives [crops, C, h, w]: interpolated linearly or from the nearest
/// pixel, and `fill` outside the image.
struct SampleCrops final : Op {
  SampleCrops(bool nearest, float fill) : nearest(nearest), fill(fill) {}

  std::string_view name() const override { return "SampleCrops"; }
  void fields(Fields& f) override { f("nearest", nearest)("fill", fill); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool can_fail() const override { return true; }
  Sensitivity sensitivity(const Values& /*inputs*/, size_t input) const override {
    return input == 0 ? Sensitivity::Passes : Sensitivity::Jumps;
  }

  bool nearest;
  float fill;
};

}  // namespace unbent::ops
