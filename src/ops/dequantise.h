#pragma once

#include "ir/op.h"

namespace unbent::ops {

/// (codes - zeros) * scales, in the dtype of the scales: float32 or int32. It is never folded, so that
/// products can read the weights as they are stored.
///
/// Inputs: codes, scales and zeros, of one rank. The last two broadcast to the shape of the result.
struct Dequantise final : Op {
  explicit Dequantise(int axis = 0, int64_t block = 0, int packed_bits = 0)
      : axis(axis), block(block), packed_bits(packed_bits) {}

  std::string_view name() const override { return "Dequantise"; }
  void fields(Fields& f) override { f("axis", axis)("block", block)("packed_bits", packed_bits); }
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

/// codes - zeros, in `dtype`.
Value* centred(Builder& b, Value* codes, Value* zeros, DType dtype);

}  // namespace unbent::ops
