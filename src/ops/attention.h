#pragma once

#include <limits>

#include "ir/op.h"

namespace unbent::ops {

/// Which rows of an attention give zero where the plain formula gives NaN.
enum class ZeroRows : uint8_t {
  None,
  /// Those whose scores are all -inf.
  Empty,
  /// All of them.
  AnyNan,
};

constexpr auto names_of(ZeroRows /*any*/) { return name_list("", "zero_if_empty", "zero_if_nan"); }

/// softmax(scale q k' + biases) v, or with a soft cap softmax(cap tanh(scale q k') + biases) v
///
/// Inputs, of one float dtype and one rank: q [..., queries, width], k [..., keys, width],
/// v [..., keys, value width], scale [..., 1, 1] and biases [..., queries, keys]. A size of 1
/// broadcasts on the leading axes, and on any axis of a bias.
struct Attention final : Op {
  static constexpr size_t kFirstBias = 4;
  static constexpr size_t kMostBiases = 4;

  std::string_view name() const override { return "Attention"; }
  void fields(Fields& f) override {
    f("inner_axes", inner_axes)("least_norm", least_norm)("soft_cap", soft_cap)("replaces", replaces, {})(
        "causal_offset", causal_offset)("causal_fill", causal_fill, -std::numeric_limits<float>::infinity())(
        "zero_rows", zero_rows)("as written", reaches_jump);
  }
  Facts infer(Inference& in) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Hides;
  }
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  bool absorbs_transpose() const override { return true; }

  // The stages of the decomposition.
  Value* products(Builder& b, const Values& inputs) const;
  Value* masked(Builder& b, Value* sums, const Values& inputs) const;
  Value* weights(Builder& b, Value* scores) const;

  /// Which axis of [..., queries, value width] each axis of the output is.
  std::vector<int> output_order(int rank) const;

  /// If set, rows of q and k are first divided by their L2 norm, or by this if it is larger.
  std::optional<float> least_norm;
  /// Positive and finite.
  std::optional<float> soft_cap;
  /// For each bias, in the order in which they apply: whether a value other than zero takes the
  /// place of its score, and is not added to it.
  std::vector<bool> replaces;
  /// If set, `causal_fill` is added, last, where key > query + offset.
  std::optional<Dim> causal_offset;
  /// Or else about the lowest float, which differs where every visible score is -inf.
  float causal_fill = -std::numeric_limits<float>::infinity();
  ZeroRows zero_rows = ZeroRows::None;
  /// The output has its axis of queries before this many of the leading axes, so that merging
  /// heads afterwards needs no copy.
  int inner_axes = 0;
  /// Unless a pass has shown otherwise: see passes/shortcuts.h.
  bool reaches_jump = true;
};

/// Turns pairs of elements at the start of the last axis. Inputs, of one float dtype and one rank:
/// x, and the cosine and sine [..., pairs] of each angle, whose leading axes broadcast to those of x.
struct Rotary final : Op {
  explicit Rotary(bool interleaved) : interleaved(interleaved) {}

  std::string_view name() const override { return "Rotary"; }
  void fields(Fields& f) override { f("interleaved", interleaved); }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;

  /// Pair i is elements 2i and 2i + 1, and not i and i + pairs.
  bool interleaved;
};

}  // namespace unbent::ops
