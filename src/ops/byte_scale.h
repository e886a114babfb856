#pragma once

#include "ops/expr.h"

namespace unbent::ops {

/// The scale and zero point with which uint8 covers 0 and the range between two numbers. As Maps, this little
/// work would be several steps.
///
/// Inputs: the least and the largest, floats of one element. Gives the scale and the zero point in their
/// shape and dtype, and then the zero point as a uint8 scalar.
struct ByteScale final : Op {
  std::string_view name() const override { return "ByteScale"; }
  Facts infer(Inference& in) const override;
  Values decompose(Builder& b, const Values& inputs) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Jumps;
  }
};

struct DynamicallyQuantised {
  Expr codes;
  /// Scalars.
  Expr scale;
  Expr zero;
};

/// To uint8, over the range of `x` and 0.
DynamicallyQuantised quantised_dynamically(const Expr& x);

}  // namespace unbent::ops
