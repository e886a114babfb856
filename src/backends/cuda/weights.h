#pragma once

#include "backends/cuda/lowering.h"
#include "kernels/cuda/forms.h"
#include "ops/linear.h"

// The constants of a Linear or a FusedConv, on the device.

namespace unbent::cuda {

/// The largest magnitude; infinite if there is a NaN.
float largest_in(const Tensor& tensor);

/// Whether the product's weights, scale and bias are constants that kernels can take.
bool has_packable_constants(const Node& node);

struct PackedConstants {
  /// Of a Linear.
  WeightsForm form{};
  /// Except with bytes, the epilogue's scale is folded in.
  Tensor weights;
  /// The Blocks of codes, or the Columns of bytes.
  Tensor table;
  /// These are empty if they change nothing.
  Tensor scale;
  Tensor bias;
  /// The same as float16, if the weights are.
  Tensor half_bias;

  Weights bind() const;
};

/// The weights of a Linear in the weight-only format.
class Codes {
 public:
  /// `inputs` are those of the Linear.
  Codes(const ops::WeightOnly& format, const Values& inputs);
  explicit Codes(const Node& node) : Codes(*ops::format_of<ops::WeightOnly>(*node.op), node.inputs) {}

  /// Unsigned, with the zeros moved to match.
  float code(int64_t row, int64_t column) const;
  Weights::Block block(int64_t row, int64_t column) const;
  /// No weight is larger.
  float largest() const;

  int bits;
  int64_t depth;
  int64_t columns;
  int64_t block_depth;

 private:
  const Tensor& codes_;
  int per_byte_;
  int offset_;
  Tensor scales_;
  Tensor zeros_;
};

/// `inputs` are the Linear's; x and the operands that come at run time are not looked at.
std::shared_ptr<const PackedConstants> pack_linear(const ops::Linear& op, const Values& inputs,
                                                   Rounding rounding, Lowering& with);

/// With its axes in memory in this order.
std::shared_ptr<const PackedConstants> pack_filter(const Node& node, std::span<const int> order,
                                                   Lowering& with);

}  // namespace unbent::cuda
