#pragma once

#include "base/formula.h"
#include "ir/op.h"

namespace unbent::ops {

/// A formula applied element by element. The inputs have one rank, and a size of 1 broadcasts.
struct Map final : Op {
  explicit Map(Formula formula) : formula(std::move(formula)) {}

  std::string_view name() const override { return "Map"; }
  void fields(Fields& f) override { f("formula", formula); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  OpPtr permuted(const Values& inputs, std::span<const int> order) const override;

  Formula formula;
};

/// The int64 numbers from 0 up to `count`, on one axis. No inputs.
struct Iota final : Op {
  explicit Iota(Dim count) : count(std::move(count)) {}

  std::string_view name() const override { return "Iota"; }
  void fields(Fields& f) override { f("count", count); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;

  Dim count;
};

}  // namespace unbent::ops
