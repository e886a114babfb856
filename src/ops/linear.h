#pragma once

#include <limits>

#include "base/formula.h"
#include "ops/window.h"

// Products with constant float32 weights, and the element-wise work that follows them.

namespace unbent::ops {

enum class Activation : uint8_t { None, Clamp, Leaky, Gelu, GeluTanh, Silu, HardSwish, Sigmoid, Tanh };

/// The activations that are one function of a Map.
inline constexpr std::pair<Activation, Fn> kPlainActivations[] = {
    {Activation::Gelu, Fn::Gelu},       {Activation::GeluTanh, Fn::GeluTanh},
    {Activation::Silu, Fn::Silu},       {Activation::HardSwish, Fn::HardSwish},
    {Activation::Sigmoid, Fn::Sigmoid}, {Activation::Tanh, Fn::Tanh}};

struct Range {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool operator==(const Range&) const = default;
};

/// result = clamp(activation(sums * scale + bias) * gate + residual)
///
/// Its operands are the last inputs of a node: `scale` and `bias`, constants with one element for each
/// column of the result, then `gate` and `residual` if it has them, in the shape of the result.
struct Epilogue {
  Activation activation = Activation::None;
  /// Of Activation::Clamp.
  Range bounds;
  /// Of Activation::Leaky, below zero.
  float slope = 0;
  bool has_gate = false;
  bool has_residual = false;
  Range clamp;

  bool operator==(const Epilogue&) const = default;
  size_t operand_count() const { return 2 + (has_gate ? 1 : 0) + (has_residual ? 1 : 0); }
};

/// An op that ends in an epilogue.
struct FusedProduct : Op {
  explicit FusedProduct(Epilogue epilogue) : epilogue(epilogue) {}

  virtual std::shared_ptr<FusedProduct> clone() const = 0;
  /// Whether each row of the result comes from that row of the first input.
  virtual bool is_row_wise() const = 0;
  /// The inputs that hold its weights, and the axis of each along which the result's columns run.
  virtual std::span<Value* const> weights(const Values& inputs) const {
    return std::span(inputs).subspan(1, 1);
  }
  virtual int column_axis() const { return 1; }

  Sensitivity sensitivity(const Values& /*inputs*/, size_t input) const override {
    return input == 0 ? Sensitivity::Hides : Sensitivity::Passes;
  }

  Epilogue epilogue;
  /// Unless a pass has shown otherwise: see passes/shortcuts.h.
  bool reaches_jump = true;

 protected:
  /// Empty, or with a leading space.
  std::string epilogue_text() const;
  void check_epilogue(Inference& in, const Dims& result) const;
  /// The epilogue's decomposition.
  Value* finish(Builder& b, Value* sums, const Values& inputs) const;
};

/// Null unless the op is a product of some kind.
inline const FusedProduct* as_product(const Op& op) { return dynamic_cast<const FusedProduct*>(&op); }

/// `operands` and those of an epilogue that does nothing.
Values with_neutral_epilogue(Builder& b, Values operands, const Dim& columns);

/// Inputs: x [..., K], one or more constants [K, N_i] that stand side by side, and the epilogue's. Gives
/// [..., the sum of N_i].
struct Linear final : FusedProduct {
  explicit Linear(Epilogue epilogue = {}) : FusedProduct(epilogue) {}

  std::string_view name() const override { return "Linear"; }
  std::string attributes() const override;
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  std::shared_ptr<FusedProduct> clone() const override { return std::make_shared<Linear>(*this); }
  bool is_row_wise() const override { return true; }
  std::span<Value* const> weights(const Values& inputs) const override {
    return std::span(inputs).subspan(1, inputs.size() - 1 - epilogue.operand_count());
  }
};

/// Inputs: those of a Conv, or of a ConvTranspose if `transposed`, then the epilogue's.
struct FusedConv final : FusedProduct {
  FusedConv(Window window, int64_t groups, bool transposed, Epilogue epilogue = {})
      : FusedProduct(epilogue), window(std::move(window)), groups(groups), transposed(transposed) {}

  std::string_view name() const override { return "FusedConv"; }
  std::string attributes() const override;
  Dims sizes() const override;
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  std::shared_ptr<FusedProduct> clone() const override { return std::make_shared<FusedConv>(*this); }
  bool is_row_wise() const override { return false; }
  int column_axis() const override { return transposed ? 1 : 0; }

  Window window;
  int64_t groups;
  bool transposed;
};

}  // namespace unbent::ops
