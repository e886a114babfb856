#pragma once

#include "backends/cpu/lowering.h"
#include "kernels/cpu/map/steps.h"
#include "kernels/cpu/product/epilogue.h"
#include "ops/linear.h"
#include "passes/rewriter.h"

namespace unbent::cpu {

inline kernels::Rows rows_of(const View& view) { return {view.as<const float>(), view.row_stride()}; }

/// Moves a cast to float16, a quantisation, or a scalar scale and shift into the epilogue of the product
/// before it.
void fuse_conversions(passes::Rewriter& rewriter);

/// A node's epilogue in the kernels' terms. Its scale is for the weights to take in.
class LoweredEpilogue {
 public:
  /// One that does nothing.
  LoweredEpilogue() = default;
  /// Adds the gate and residual to `inputs`, of which they must stay the last.
  LoweredEpilogue(const ops::Epilogue& epilogue, const Node& node, std::vector<KernelInput>& inputs);

  /// Null if all are 1.
  const float* scales() const { return scales_.empty() ? nullptr : scales_.data(); }
  /// Stands for the scales in a recipe of the weight cache.
  std::string recipe() const;

  kernels::Epilogue bind(const Call& call) const;

 private:
  ops::Epilogue epilogue_;
  kernels::Activation activation_;
  std::optional<kernels::MapStep> conversion_;
  float factor_ = 1;
  float shift_ = -0.0F;
  std::vector<float> scales_;
  std::vector<float> bias_;
};

}  // namespace unbent::cpu
