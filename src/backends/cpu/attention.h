#pragma once

#include "backends/cpu/lowering.h"
#include "kernels/cpu/attention/attention.h"
#include "ops/attention.h"

namespace unbent::cpu {

using Strides = std::array<int64_t, kMaxRank>;

/// With 0 for each axis of size 1.
Strides broadcast_strides(const View& view);

/// For a node whose first inputs and first output are those of an ops::Attention.
class AttentionKernel : public Kernel {
 public:
  AttentionKernel(const ops::Attention& op, int rank, Lowering& with);

  void run(Call& call) const override;
  double flops(Call& call) const override;

  /// For profiles.
  static std::string name_of(const Value* q, const Dim& keys);

 protected:
  /// All but the keys and values.
  kernels::Attention& prepare(Call& call, int64_t keys) const;

 private:
  struct Description;

  void describe(const Call& call, Description& plan) const;

  std::vector<bool> replaces_;
  std::vector<int> order_;
  std::optional<float> least_norm_;
  std::optional<float> soft_cap_;
  ops::ZeroRows zero_rows_;
  float causal_fill_;
  bool may_round_;
  std::optional<Scalar> causal_offset_;
};

}  // namespace unbent::cpu
