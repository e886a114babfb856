#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// Attention through a matrix of state for each head. At each step the rows of the state S are scaled by
/// their decay, the outer product of the key and u is added, and each query reads q S. With `corrects`, u is
/// rate * (value - key S), and otherwise the value.
///
/// Inputs, all float32: queries [batch, steps, heads, readers, rows], keys and decays [batch, steps, heads,
/// rows], values [batch, steps, heads, columns], rates [batch, steps, heads] and the state [batch, heads,
/// rows, columns]. Gives the readings [batch, steps, heads, readers, columns], the last state and, with
/// `keeps_states`, all the states [batch, steps, heads, rows, columns].
struct LinearAttention final : Op {
  enum Input : uint8_t { kQueries, kKeys, kDecays, kValues, kRates, kState, kInputCount };

  LinearAttention(bool corrects, bool keeps_states) : corrects(corrects), keeps_states(keeps_states) {}

  std::string_view name() const override { return "LinearAttention"; }
  void fields(Fields& f) override { f("corrects", corrects)("keeps_states", keeps_states); }
  Facts infer(Inference& in) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Hides;
  }
  std::vector<Datum> evaluate(const Evaluation& call) const override;

  bool corrects;
  bool keeps_states;
};

}  // namespace unbent::ops
