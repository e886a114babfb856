#pragma once

#include "ir/op.h"

// Indexing by a Bool mask, with no tensor of indices. Below, `at` is the transposed NonZero of the mask.
// Made only by passes, so the count that each is given is that of the mask's true elements.

namespace unbent::ops {

/// GatherND(data, at), for the inputs data and mask.
struct MaskedSelect final : Op {
  explicit MaskedSelect(Dim count) : count(std::move(count)) {}

  std::string_view name() const override { return "MaskedSelect"; }
  void fields(Fields& f) override { f("count", count); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool can_fail() const override { return true; }

  Dim count;
};

/// ScatterND(data, at, updates), for the inputs data, mask and updates.
struct MaskedScatter final : Op {
  std::string_view name() const override { return "MaskedScatter"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool can_fail() const override { return true; }
};

}  // namespace unbent::ops
