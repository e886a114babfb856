#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// Greedy non-maximum suppression. Inputs, all float32: boxes [batch, n, 4] as two opposite corners, scores
/// [batch, classes, n], the most overlap that a kept box may have with a better one, and optionally a score
/// that it must pass. Gives [count, 3]: the batch, class and number of up to `limit` boxes for each class,
/// best first.
struct SuppressBoxes final : Op {
  explicit SuppressBoxes(Dim limit) : limit(std::move(limit)) {}

  std::string_view name() const override { return "SuppressBoxes"; }
  void fields(Fields& f) override { f("limit", limit); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;

  Dim limit;
};

}  // namespace unbent::ops
