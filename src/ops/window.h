#pragma once

#include "ir/op.h"

// Channels come last: importers transpose, and passes cancel the transposes between layers.

namespace unbent::ops {

/// A sliding window, with one entry for each spatial axis.
struct Window {
  Shape size;
  Shape strides;
  Shape dilations;
  Dims pad_before;
  Dims pad_after;

  void fields(Fields& f) {
    f("size", size)("strides", strides)("dilations", dilations)("before", pad_before)("after", pad_after);
  }

  // For `Op::window_along` and `Op::with_padding`, so axes are those of [N, spatial..., C].
  std::optional<AxisWindow> along(int axis) const;
  Window with_padding(const Dims& before, const Dims& after) const;
};

/// Inputs: x [N, spatial..., C] and weights [O, C / groups, size...]. Gives [N, spatial..., O].
struct Conv final : Op {
  Conv(Window window, int64_t groups) : window(std::move(window)), groups(groups) {}

  std::string_view name() const override { return "Conv"; }
  void fields(Fields& f) override { f("", window)("groups", groups, 1); }
  Facts infer(Inference& in) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Hides;
  }
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  std::optional<AxisWindow> window_along(int axis) const override { return window.along(axis); }
  OpPtr with_padding(const Dims& before, const Dims& after, const Dims& shape) const override;

  Window window;
  int64_t groups;
};

/// Inputs: x [N, spatial..., C] and weights [C, O / groups, size...]. Gives [N, spatial..., O], where a
/// spatial size is (n - 1) * stride + (size - 1) * dilation + 1 - pad_before - pad_after. A pad may be
/// negative.
struct ConvTranspose final : Op {
  ConvTranspose(Window window, int64_t groups) : window(std::move(window)), groups(groups) {}

  std::string_view name() const override { return "ConvTranspose"; }
  void fields(Fields& f) override { f("", window)("groups", groups, 1); }
  Facts infer(Inference& in) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Hides;
  }
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;

  Window window;
  int64_t groups;
};

enum class PoolKind : uint8_t {
  Max,
  /// Max, and as a second output the int64 row-major spatial position of the first maximum.
  MaxWithIndex,
  /// Divides by the number of cells that lie in the input.
  Average,
  /// Divides by the number of cells that lie in the padded input.
  AverageWithPads,
};

constexpr auto names_of(PoolKind /*any*/) {
  return name_list("max", "max_with_index", "average", "average_with_pads");
}

/// Pools x [N, spatial..., C] to [N, positions..., C]. The last window on an axis may pass the padding.
struct Pool final : Op {
  Pool(PoolKind kind, Window window, Dims positions)
      : kind(kind), window(std::move(window)), positions(std::move(positions)) {}

  std::string_view name() const override { return "Pool"; }
  void fields(Fields& f) override { f("kind", kind)("", window)("positions", positions); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  std::optional<AxisWindow> window_along(int axis) const override { return window.along(axis); }
  OpPtr with_padding(const Dims& before, const Dims& after, const Dims& shape) const override;

  PoolKind kind;
  Window window;
  Dims positions;
};

/// Inputs: x, int64 indices [count, taps] and weights [count, taps] of the dtype of x. Along `axis`, output i
/// is the sum over t of weights[i, t] * x[indices[i, t]].
struct Resample final : Op {
  explicit Resample(int axis) : axis(axis) {}

  std::string_view name() const override { return "Resample"; }
  void fields(Fields& f) override { f("axis", axis); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool can_fail() const override { return true; }
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;
  bool permutes(size_t input) const override { return input == 0; }

  int axis;
};

}  // namespace unbent::ops
