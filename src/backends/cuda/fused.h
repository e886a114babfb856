#pragma once

#include "backends/cuda/lowering.h"
#include "ops/linear.h"

// What a Linear and a FusedConv share.

namespace unbent::cuda {

/// False for a product whose constants lie outside float16's range. Its input is then likely to as well.
bool suits_half(const Node& node);

/// Constants on the device, with the epilogue's scale folded into the weights.
struct FusedWeights {
  /// Float16 under Rounding::Half.
  Tensor weights;
  /// Empty if it is zero.
  Tensor bias;
  /// The same as float16, if the weights are.
  Tensor half_bias;
};

/// `arrange` gets the scale, and gives scaled float32 weights with their axes in the order of memory.
/// `recipe` spells out what else than the node's constants that depends on.
std::shared_ptr<const FusedWeights> upload_weights(const Node& node, const ops::Epilogue& epilogue,
                                                   Lowering& with, std::string recipe,
                                                   FunctionRef<Tensor(const float* scale)> arrange);

class LoweredEpilogue {
 public:
  explicit LoweredEpilogue(const ops::Epilogue& epilogue) : stated(epilogue) {}

  /// Adds the gate and the residual, as the last inputs of the Call.
  void add_operands(const Node& node, std::vector<KernelInput>& inputs) const;

  Epilogue bind(const Call& call, const Tensor& bias) const;

  /// Applies it to dense sums, which may be the Call's output.
  void finish(const Call& call, const View& sums, const Tensor& bias) const;

  ops::Epilogue stated;
};

}  // namespace unbent::cuda
