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
///
/// With int64 offsets [sequences + 1] as a last input, the batch is 1 and its steps are sequences that lie
/// end to end. Each has a state of its own.
struct LinearAttention final : Op {
  enum Input : uint8_t { kQueries, kKeys, kDecays, kValues, kRates, kState, kOffsets };

  LinearAttention(bool corrects, bool keeps_states) : corrects(corrects), keeps_states(keeps_states) {}

  std::string_view name() const override { return "LinearAttention"; }
  void fields(Fields& f) override { f("corrects", corrects)("keeps_states", keeps_states); }
  Facts infer(Inference& in) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Hides;
  }
  std::vector<Datum> evaluate(const Evaluation& call) const override;

  /// Throws Error unless they go from 0 to `steps` and never fall.
  static void check_offsets(std::span<const int64_t> offsets, int64_t steps);

  bool corrects;
  bool keeps_states;
};

}  // namespace unbent::ops
