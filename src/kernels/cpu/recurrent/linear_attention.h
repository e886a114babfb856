#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// The operands and results of an ops::LinearAttention, all float32. Those that are pointers are dense.
struct LinearAttention {
  Strided queries;
  Strided keys;
  Strided decays;
  /// Its rows are contiguous.
  Strided values;
  Strided rates;
  const float* state;
  bool corrects;
  float* readings;
  float* last_state;
  /// May be null.
  float* all_states;
  /// Empty unless sequences lie end to end.
  std::span<const int64_t> offsets;
};

void attend_linearly(const LinearAttention& layer, ThreadPool& pool);

}  // namespace unbent::kernels
