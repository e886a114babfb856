#pragma once

#include "ops/reduction.h"

// Indices are int64. A negative one counts from the end, and one out of range throws Error.

namespace unbent::ops {

/// Joins inputs of one rank along an axis.
struct Concat final : Op {
  explicit Concat(int axis) : axis(axis) {}

  std::string_view name() const override { return "Concat"; }
  void fields(Fields& f) override { f("axis", axis); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t /*input*/) const override { return true; }
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;

  int axis;
};

/// Surrounds the first input with the second, a scalar. One amount for each axis, none negative.
struct Pad final : Op {
  Pad(Dims before, Dims after) : before(std::move(before)), after(std::move(after)) {}

  std::string_view name() const override { return "Pad"; }
  void fields(Fields& f) override { f("before", before)("after", after); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t /*input*/) const override { return true; }
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;
  bool permutes(size_t input) const override { return input == 0; }

  Dims before;
  Dims after;
};

/// Replaces an axis of the first input by the axes of the second, which holds indices into it.
struct Gather final : Op {
  explicit Gather(int axis) : axis(axis) {}

  std::string_view name() const override { return "Gather"; }
  void fields(Fields& f) override { f("axis", axis); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t input) const override { return input == 0; }
  bool can_fail() const override { return true; }
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;
  bool permutes(size_t input) const override { return input == 0; }

  int axis;
};

/// Inputs: a table [rows, width], int64 indices [count, segments] and a scalar. Gives
/// [count, segments * width]: the indexed rows, and a row of the scalar for an index of -1. Made only by
/// passes, so every index is valid.
struct GatherRows final : Op {
  std::string_view name() const override { return "GatherRows"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t input) const override { return input != 1; }
  int input_axis(const Values& /*inputs*/, size_t input, int output_axis) const override {
    return output_axis != 0 ? kMixed : input == 1 ? 0 : kUnrelated;
  }
};

/// As in ONNX: inputs are data and indices of one rank.
struct GatherElements final : Op {
  explicit GatherElements(int axis) : axis(axis) {}

  std::string_view name() const override { return "GatherElements"; }
  void fields(Fields& f) override { f("axis", axis); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t input) const override { return input == 0; }
  bool can_fail() const override { return true; }

  int axis;
};

/// As in ONNX: inputs are data and indices.
struct GatherND final : Op {
  explicit GatherND(int batch_axes = 0) : batch_axes(batch_axes) {}

  std::string_view name() const override { return "GatherND"; }
  void fields(Fields& f) override { f("batch_axes", batch_axes); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t input) const override { return input == 0; }
  bool can_fail() const override { return true; }

  int batch_axes;
};

/// As in ONNX: inputs are data, indices and updates. Updates apply in row-major order.
struct ScatterElements final : Op {
  ScatterElements(int axis, Reduction reduction) : axis(axis), reduction(reduction) {}

  std::string_view name() const override { return "ScatterElements"; }
  void fields(Fields& f) override { f("axis", axis)("reduction", reduction); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t input) const override { return input != 1 && reduction == Reduction::None; }
  bool can_fail() const override { return true; }

  int axis;
  Reduction reduction;
};

/// As in ONNX: inputs are data, indices and updates. Updates apply in row-major order.
struct ScatterND final : Op {
  explicit ScatterND(Reduction reduction) : reduction(reduction) {}

  std::string_view name() const override { return "ScatterND"; }
  void fields(Fields& f) override { f("reduction", reduction); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t input) const override { return input != 1 && reduction == Reduction::None; }
  bool can_fail() const override { return true; }

  Reduction reduction;
};

/// The int64 coordinates, as [rank, count], of the true elements of a Bool tensor.
struct NonZero final : Op {
  std::string_view name() const override { return "NonZero"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
};

}  // namespace unbent::ops
