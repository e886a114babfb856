#pragma once

#include <functional>

#include "ir/op.h"

namespace unbent::ops {

/// The cells of ONNX, with gates in its order.
enum class Cell : uint8_t {
  Plain,
  /// Gates z, r, h; r scales the state's product and its bias.
  Gru,
  /// Gates z, r, h; r scales the state before its product.
  GruResetFirst,
  /// Gates i, o, f, c.
  Lstm,
};

constexpr auto names_of(Cell /*any*/) { return name_list("plain", "gru", "gru_reset_first", "lstm"); }

constexpr int64_t gate_count(Cell cell) { return cell == Cell::Plain ? 1 : cell == Cell::Lstm ? 4 : 3; }
constexpr int64_t activation_count(Cell cell) { return cell == Cell::Plain ? 1 : gate_count(cell) - 1; }

/// The sequential part of a recurrent layer; the projection of its input is a MatMul before it.
///
/// Gives the state at each step as [steps, batch, directions, hidden], the final state, and for Lstm
/// the final cell state. Past a sequence's length its outputs are zero and its states stay.
struct Recurrent final : Op {
  enum Input : uint8_t {
    /// [steps, batch, directions, gates * hidden], with every bias that can be added beforehand.
    kProjected,
    /// [directions, gates * hidden, hidden]
    kWeights,
    /// int64 [batch]
    kLengths,
    /// [directions, batch, hidden]
    kState,
    /// Gru only: [directions, hidden], the bias that r scales.
    kCandidateBias,
    /// Lstm only: [directions, batch, hidden].
    kCellState = kCandidateBias,
    /// Lstm only, and optional: [directions, 3 * hidden].
    kPeepholes,
  };

  struct Activation {
    /// Exact: ONNX's name, and any parameters.
    std::string text;
    /// Applies one that is not common. It cannot be stored, but a layer with such a one becomes a Loop.
    std::function<Value*(Builder&, Value*)> uncommon;

    void fields(Fields& f) { f("", text); }
    bool is_common() const { return text == "Relu" || text == "Sigmoid" || text == "Tanh"; }
    Value* apply(Builder& b, Value* x) const;
  };

  std::string_view name() const override { return "Recurrent"; }
  void fields(Fields& f) override {
    f("cell", cell)("backwards", backwards)("coupled", coupled)("clip", clip)("activations", activations);
    f("quantised", is_quantised);
  }
  Facts infer(Inference& in) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return is_quantised ? Sensitivity::Jumps : Sensitivity::Hides;
  }
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  /// A Loop for each direction.
  Values decompose(Builder& b, const Values& inputs) const override;
  /// The same, where `product` gives the sums [batch, gates * hidden] of a direction's state, in the loop's
  /// body.
  using Product = FunctionRef<Value*(Builder& body, Value* state, int64_t direction)>;
  Values unfold(Builder& b, const Values& inputs, std::optional<Product> product) const;
  bool may_fold() const override { return false; }

  /// Whether a node with these inputs is what kernels cover: float32, with no clip, coupling or
  /// peepholes, and with the default activations or a plain cell's Relu.
  bool is_common(const Values& inputs) const;

  bool has_peepholes(size_t inputs) const { return inputs > kPeepholes + (is_quantised ? 2U : 0U); }

  Cell cell = Cell::Plain;
  /// The last direction runs from the end of each sequence to its start.
  bool backwards = false;
  /// Lstm only: the forget gate is 1 minus the input gate.
  bool coupled = false;
  /// Bounds what goes into the activation of each gate.
  std::optional<float> clip;
  /// ONNX's f, g and h, as far as the cell has them, for one direction after the other.
  std::vector<Activation> activations;
  /// Lstm only: the weights are int8 or uint8, and two last inputs have their scales and zero points, as
  /// [directions, gates * hidden]. At each step, the states of a direction are quantised dynamically.
  bool is_quantised = false;
};

}  // namespace unbent::ops
