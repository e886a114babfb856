#pragma once

#include "backends/cuda/weights.h"

namespace unbent::cuda {

/// What follows the sums of a Linear or a FusedConv.
class LoweredEpilogue {
 public:
  /// Does nothing.
  LoweredEpilogue() = default;
  /// Adds the gate and the residual, which are the last of the product's `operands`, to the inputs of the
  /// Call.
  LoweredEpilogue(const ops::Epilogue& epilogue, std::shared_ptr<const PackedConstants> constants,
                  const Values& operands, std::vector<KernelInput>& inputs);

  const ops::Epilogue& stated() const { return stated_; }
  const PackedConstants& constants() const { return *constants_; }

  /// For a result of that Element.
  EpilogueForm form(i32 out) const;
  Epilogue bind(const Call& call) const;
  /// Whether a thread may take four columns at once.
  bool packs(const Call& call, int64_t columns) const;

  /// Applies it to dense sums. They may be the output.
  void finish(const Call& call, const View& sums, const View& out) const;

 private:
  ops::Epilogue stated_;
  std::shared_ptr<const PackedConstants> constants_ = std::make_shared<PackedConstants>();
  size_t first_input_ = 0;
};

}  // namespace unbent::cuda
