#pragma once

#include "ops/linear.h"

// Ops on quantised tensors. They keep weights narrow, where their decompositions would widen them.

namespace unbent::ops {

/// (codes - zeros) * scales, in the dtype of the scales: float32 or int32.
///
/// Inputs: codes, scales and zeros, of one rank. The last two broadcast to the shape of the result.
struct Dequantise final : Op {
  explicit Dequantise(int axis = 0, int64_t block = 0, int packed_bits = 0)
      : axis(axis), block(block), packed_bits(packed_bits) {}

  std::string_view name() const override { return "Dequantise"; }
  std::string attributes() const override;
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  bool may_fold() const override { return false; }

  /// The facts of the result, for operands that start at input `first`.
  Fact check(Inference& in, size_t first) const;

  int axis;
  /// If not 0, each scale and zero stands for this many in a row along `axis`.
  int64_t block;
  /// If not 0, each uint8 of the codes holds several of 2 or 4 bits along `axis`, the first in its low bits.
  int packed_bits;
};

/// A product of bytes that is exact in int32, then multiplied by float32 factors.
///
/// Inputs: x and constant weights, each int8 or uint8, as for a Linear or, with a window, a Conv of one
/// group; the scalar zero point of x; constant zero points [N] of the weights; factors [N] or [1]; and the
/// epilogue's.
struct IntegerProduct final : FusedProduct {
  enum Input : uint8_t { kX, kWeights, kZero, kWeightZeros, kFactors, kScale, kBias };

  explicit IntegerProduct(std::optional<Window> window = {}) : FusedProduct({}), window(std::move(window)) {}

  std::string_view name() const override { return "IntegerProduct"; }
  std::string attributes() const override;
  Dims sizes() const override;
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  std::shared_ptr<FusedProduct> clone() const override { return std::make_shared<IntegerProduct>(*this); }
  bool is_row_wise() const override { return !window; }
  int column_axis() const override { return window ? 0 : 1; }

  std::optional<Window> window;
};

/// A Linear whose weights [K, N] are integers of at most 8 bits, in blocks along K.
///
/// Inputs: float32 x [..., K]; the constant operands of `format`, with float32 zeros; and the epilogue's.
struct NarrowLinear final : FusedProduct {
  enum Input : uint8_t { kX, kCodes, kScales, kZeros, kScale, kBias };
  static constexpr int64_t kRun = 32;

  explicit NarrowLinear(Dequantise format, bool rounds_input = false)
      : FusedProduct({}), format(std::move(format)), rounds_input(rounds_input) {}

  std::string_view name() const override { return "NarrowLinear"; }
  std::string attributes() const override;
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  int input_axis(const Values& inputs, size_t input, int output_axis) const override;
  std::shared_ptr<FusedProduct> clone() const override { return std::make_shared<NarrowLinear>(*this); }
  bool is_row_wise() const override { return true; }

  Dequantise format;
  /// Whether each run of kRun elements of x is first rounded to a multiple of 1/127 of its largest magnitude.
  bool rounds_input;
};

}  // namespace unbent::ops
