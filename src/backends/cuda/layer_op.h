#pragma once

#include "backends/cuda/rounding.h"
#include "backends/cuda/row_op.h"
#include "ops/linear.h"

namespace unbent::cuda {

/// A Linear, or two in a row, with the row-wise work before and after. How many launches it takes depends on
/// how many rows come.
///
/// Inputs: x, and then the other inputs of `before`, of each product and of `after`.
struct LayerOp final : Op {
  /// A tile on tensor cores holds whole rows up to so wide: after one product, and after two.
  static constexpr int64_t kWidestNorm = 384;
  static constexpr int64_t kWidestPair = 256;

  struct Product {
    void fields(Fields& f) { f("", linear)("", rounding).aside(operand_count); }
    bool uses_tensor_cores() const {
      return rounding == Rounding::Half || ops::format_of<ops::IntegerWeights>(linear) != nullptr;
    }

    ops::Linear linear;
    Rounding rounding = Rounding::None;
    /// Its inputs but x.
    int operand_count = 0;
  };

  std::string_view name() const override { return "Linear"; }
  void fields(Fields& f) override {
    if (before.operand_count() > 0) f("before", before);
    f("", products);
    after.operand_count() > 0 ? f("after", after) : f("shape", after.shape);
  }
  Facts infer(Inference& /*in*/) const override { return {{.dtype = DType::F32, .shape = after.shape}}; }
  bool may_fold() const override { return false; }
  Sensitivity sensitivity(const Values& /*inputs*/, size_t input) const override {
    return input == 0 ? Sensitivity::Hides : Sensitivity::Passes;
  }

  /// It has no residual.
  RowOp before;
  /// The first of two has no gate and no residual, and both round to float16.
  std::vector<Product> products;
  /// It has no map, and a residual only with a norm.
  RowOp after;
};

/// Whether the node is a Linear that `fuse_layers` takes.
bool suits_layer(const Node& node);

/// A rule: the rounding that weight-only weights ask of their input becomes nodes of its own.
Values round_input(Builder& b, const Node& node);

/// Makes a LayerOp of each such Linear, and has it take in its neighbours. RowOps must have been made.
void fuse_layers(passes::Rewriter& rewriter, Rounding asked);

/// Makes a Linear over gathered pixels of each integer convolution, and of each that rounds to float16 and
/// whose windows do not overlap.
void make_convolutions_products(passes::Rewriter& rewriter, Rounding asked);

}  // namespace unbent::cuda
