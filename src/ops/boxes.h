#pragma once

#include "ir/op.h"

namespace unbent::ops {

enum class BoxPooling : uint8_t {
  /// The mean of a grid of samples, each interpolated linearly.
  Average,
  /// The largest of the terms of those interpolations.
  LargestTerm,
  /// The largest pixel, once the box is rounded to whole ones; 0 if there is none.
  LargestPixel,
};

constexpr auto names_of(BoxPooling /*any*/) { return name_list("average", "largest_term", "largest_pixel"); }

/// Inputs: x [N, H, W, C], boxes [count, 4] as left, top, right and bottom, and the int64 image of each.
/// Cuts each box into bins and pools them, which gives [count, rows, columns, C].
struct PoolBoxes final : Op {
  PoolBoxes(BoxPooling kind, int64_t rows, int64_t columns, float scale)
      : kind(kind), rows(rows), columns(columns), scale(scale) {}

  /// Whether backends can be expected to have a kernel: float32.
  static bool is_common(const Values& inputs);

  std::string_view name() const override { return "PoolBoxes"; }
  void fields(Fields& f) override {
    f("", kind)("rows", rows)("columns", columns)("scale", scale)("samples", samples, 0);
    f("half_pixel", half_pixel);
  }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  bool can_fail() const override { return true; }
  Sensitivity sensitivity(const Values& /*inputs*/, size_t input) const override {
    return input == 1 ? Sensitivity::Jumps : Sensitivity::Passes;
  }

  BoxPooling kind;
  int64_t rows;
  int64_t columns;
  /// From the boxes' coordinates to pixels.
  float scale;
  /// Along each side of a bin, or 0 for one to a pixel.
  int64_t samples = 0;
  /// Whether the first pixel's centre is at 0.5. If not, a box is at least a pixel wide.
  bool half_pixel = false;
};

}  // namespace unbent::ops
