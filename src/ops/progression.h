#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// Inputs: a start and a step, scalars of one dtype. Gives start + i * step for each i below `count`.
struct Progression final : Op {
  explicit Progression(Dim count) : count(std::move(count)) {}

  std::string_view name() const override { return "Progression"; }
  void fields(Fields& f) override { f("count", count); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  Values decompose(Builder& b, const Values& inputs) const override;

  Dim count;
};

}  // namespace unbent::ops
