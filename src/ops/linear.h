#pragma once

#include <limits>

#include "ops/weight_format.h"
#include "ops/window.h"

// Products with constant weights, and the element-wise work that follows them.

namespace unbent::ops {

enum class Activation : uint8_t { None, Clamp, Leaky, Gelu, GeluTanh, Silu, HardSwish, Sigmoid, Tanh };

constexpr auto names_of(Activation /*any*/) {
  return name_list("", "clamp", "leaky", "gelu", "gelu_tanh", "silu", "hard_swish", "sigmoid", "tanh");
}

/// The activations that are one function of a Map.
inline constexpr std::pair<Activation, Fn> kPlainActivations[] = {
    {Activation::Gelu, Fn::Gelu},       {Activation::GeluTanh, Fn::GeluTanh},
    {Activation::Silu, Fn::Silu},       {Activation::HardSwish, Fn::HardSwish},
    {Activation::Sigmoid, Fn::Sigmoid}, {Activation::Tanh, Fn::Tanh}};

struct Range {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool operator==(const Range&) const = default;
  void fields(Fields& f) { f("", low)("", high); }
};

/// result = conversion(clamp(activation(sums * scale + bias) * gate + residual))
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
  /// If any, an element-wise function from float32 to the dtype of the result. Only a backend adds one, after
  /// the portable passes.
  std::optional<Formula> conversion;

  bool operator==(const Epilogue&) const = default;
  void fields(Fields& f) {
    f("activation", activation)("bounds", bounds, {})("slope", slope, 0);
    f("gate", has_gate)("residual", has_residual)("limit", clamp, {})("", conversion, {});
  }
  size_t operand_count() const { return 2 + (has_gate ? 1 : 0) + (has_residual ? 1 : 0); }
};

/// A float32 product with constant weights. Its inputs are the operands of its format, of which x is the
/// first, and then those of its epilogue.
struct FusedProduct : Op {
  explicit FusedProduct(WeightFormat format) : format(std::move(format)) {}

  void fields(Fields& f) override;
  Facts infer(Inference& in) const final;
  Values decompose(Builder& b, const Values& inputs) const final;
  int input_axis(const Values& inputs, size_t input, int output_axis) const final;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t input) const final {
    return input == 0 ? Sensitivity::Hides : Sensitivity::Passes;
  }

  virtual std::shared_ptr<FusedProduct> clone() const = 0;
  /// Whether each row of the result comes from that row of x.
  virtual bool is_row_wise() const = 0;
  /// The axis of the weights along which the result's columns run.
  virtual int column_axis() const = 0;
  /// Whether the weights may come in several parts.
  bool may_have_parts() const;
  /// The inputs that hold the weights, or their codes.
  std::span<Value* const> weights(const Values& inputs) const;

  WeightFormat format;
  Epilogue epilogue;
  /// Unless a pass has shown otherwise: see passes/shortcuts.h.
  bool reaches_jump = true;

 private:
  /// Checks that x suits weights of this shape.
  virtual Dims result_shape(Inference& in, const Dims& weights) const = 0;
  virtual Value* multiply(Builder& b, Value* x, Value* weights) const = 0;
};

/// Null unless the op is a product of some kind.
inline const FusedProduct* as_product(const Op& op) { return dynamic_cast<const FusedProduct*>(&op); }

/// Null unless the op is a product whose weights have this format.
template <class Format>
const Format* format_of(const Op& op) {
  const FusedProduct* product = as_product(op);
  return product != nullptr ? std::get_if<Format>(&product->format) : nullptr;
}

/// `operands` and those of an epilogue that does nothing.
Values with_neutral_epilogue(Builder& b, Values operands, const Dim& columns);

/// x [..., K] times weights [K, N].
struct Linear final : FusedProduct {
  explicit Linear(WeightFormat format = Float32Weights()) : FusedProduct(std::move(format)) {}

  std::string_view name() const override { return "Linear"; }
  std::shared_ptr<FusedProduct> clone() const override { return std::make_shared<Linear>(*this); }
  bool is_row_wise() const override { return true; }
  int column_axis() const override { return 1; }

 private:
  Dims result_shape(Inference& in, const Dims& weights) const override;
  Value* multiply(Builder& b, Value* x, Value* weights) const override;
};

/// A Conv, or a ConvTranspose if `transposed`. Its weights are float32 or, unless it is transposed and has
/// groups, integers.
struct FusedConv final : FusedProduct {
  FusedConv(Window window, int64_t groups, bool transposed, WeightFormat format = Float32Weights())
      : FusedProduct(std::move(format)), window(std::move(window)), groups(groups), transposed(transposed) {}

  std::string_view name() const override { return "FusedConv"; }
  void fields(Fields& f) override;
  std::optional<AxisWindow> window_along(int axis) const override {
    return transposed ? std::nullopt : window.along(axis);
  }
  OpPtr with_padding(const Dims& before, const Dims& after, const Dims& shape) const override;
  std::shared_ptr<FusedProduct> clone() const override { return std::make_shared<FusedConv>(*this); }
  bool is_row_wise() const override { return false; }
  int column_axis() const override { return transposed ? 1 : 0; }

  Window window;
  int64_t groups;
  bool transposed;

 private:
  Dims result_shape(Inference& in, const Dims& weights) const override;
  Value* multiply(Builder& b, Value* x, Value* weights) const override;
};

}  // namespace unbent::ops
