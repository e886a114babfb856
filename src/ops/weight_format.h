#pragma once

#include <variant>

#include "ops/dequantise.h"

// How the constant weights of a product (linear.h) are held, and so what it computes. A format's operands
// are the first inputs of the node: x, then the weights, then whatever else it needs. Each format has
//
//   kName, fields  for the op's text and storage;
//   check          which checks the `count` operands, and gives the shape that the weights stand for;
//   sums           the product in float32, in simpler ops.
//
// A new format is one more alternative of WeightFormat. It runs by its `sums` until a backend has a kernel.

namespace unbent::ops {

/// The plain product, for operands of one dtype: a MatMul or a convolution.
struct PlainProduct {
  FunctionRef<Value*(Value* x, Value* weights)> multiply;
  /// The axis of the weights along which the result's columns run.
  int column_axis;
};

/// Operands: float32 x and weights. A matrix may come in several parts [K, N_i] that stand side by side.
struct Float32Weights {
  static constexpr std::string_view kName{};

  void fields(Fields& /*f*/) {}
  static Dims check(Inference& in, size_t count, int column_axis);
  static Value* sums(Builder& b, std::span<Value* const> operands, const PlainProduct& plain);
};

/// The same for a matrix of float16 or bfloat16, which stands for its numbers in float32. All its parts have
/// one dtype.
struct HalfWeights {
  static constexpr std::string_view kName = "half";

  static bool holds(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

  void fields(Fields& /*f*/) {}
  static Dims check(Inference& in, size_t count, int column_axis);
  static Value* sums(Builder& b, std::span<Value* const> operands, const PlainProduct& plain);
};

/// A product of bytes that is exact in int32, then multiplied by float32 factors.
///
/// Operands: x and weights, each int8 or uint8; the scalar zero point of x; zero points [N] of the weights;
/// and factors [N] or [1].
struct IntegerWeights {
  enum Input : uint8_t { kX, kWeights, kZero, kWeightZeros, kFactors, kScale, kBias };
  static constexpr std::string_view kName = "integer";
  /// So many products of bytes have an exact sum in float32, as a depthwise kernel takes it.
  static constexpr int64_t kMostDepthwiseTaps = 256;

  void fields(Fields& /*f*/) {}
  static Dims check(Inference& in, size_t count, int column_axis);
  static Value* sums(Builder& b, std::span<Value* const> operands, const PlainProduct& plain);
};

/// Weight-only quantisation: a matrix [K, N] of integers of at most 8 bits, in blocks along K.
///
/// Operands: float32 x, and those of `blocks`, with float32 zeros.
struct WeightOnly {
  enum Input : uint8_t { kX, kCodes, kScales, kZeros, kScale, kBias };
  static constexpr std::string_view kName = "weight_only";
  static constexpr int64_t kRun = 32;

  void fields(Fields& f) { f("", blocks)("rounds_input", rounds_input); }
  Dims check(Inference& in, size_t count, int column_axis) const;
  Value* sums(Builder& b, std::span<Value* const> operands, const PlainProduct& plain) const;

  Dequantise blocks;
  /// Whether each run of kRun elements of x is first rounded to a multiple of 1/127 of its largest magnitude.
  bool rounds_input = false;
};

using WeightFormat = std::variant<Float32Weights, HalfWeights, IntegerWeights, WeightOnly>;

/// Lists which format it is, and then that one's own fields.
void format_fields(Fields& f, WeightFormat& format);

}  // namespace unbent::ops
