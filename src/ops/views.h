#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// The same elements in row-major order.
struct Reshape final : Op {
  explicit Reshape(Dims shape) : shape(std::move(shape)) {}

  std::string_view name() const override { return "Reshape"; }
  void fields(Fields& f) override { f("", shape); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t /*input*/) const override { return true; }
  bool is_view() const override { return true; }

  Dims shape;
};

/// Axis i of the output is axis order[i] of the input.
struct Transpose final : Op {
  explicit Transpose(std::vector<int> order) : order(std::move(order)) {}

  std::string_view name() const override { return "Transpose"; }
  void fields(Fields& f) override { f("", order); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t /*input*/) const override { return true; }
  bool is_view() const override { return true; }
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;

  std::vector<int> order;
};

/// Elements start, start + step and so on along one axis: `count` of them, all in range.
struct Slice final : Op {
  Slice(int axis, Dim start, Dim count, Dim step = 1)
      : axis(axis), start(std::move(start)), count(std::move(count)), step(std::move(step)) {}

  std::string_view name() const override { return "Slice"; }
  void fields(Fields& f) override { f("axis", axis)("start", start)("count", count)("step", step, 1); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t /*input*/) const override { return true; }
  bool is_view() const override { return true; }
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;

  int axis;
  Dim start;
  Dim count;
  Dim step;
};

/// Repeats axes of size 1. The input has the rank of `shape`, and each size is 1 or that of `shape`.
struct Expand final : Op {
  explicit Expand(Dims shape) : shape(std::move(shape)) {}

  std::string_view name() const override { return "Expand"; }
  void fields(Fields& f) override { f("", shape); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool moves(size_t /*input*/) const override { return true; }
  bool is_view() const override { return true; }
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;

  Dims shape;
};

}  // namespace unbent::ops
