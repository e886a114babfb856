#pragma once

#include <algorithm>

#include "base/thread_pool.h"

namespace unbent::kernels {

/// For work that is faster in long ranges: raises a grain of ThreadPool::for_ranges so that each thread still
/// gets a few, and each is no more than some 10 ms of streaming memory.
inline int64_t grain_for_long_ranges(int64_t grain, int64_t count, int64_t item_bytes,
                                     const ThreadPool& pool) {
  constexpr int64_t kMostGrainBytes = int64_t{2} << 20;
  if (count <= 16 * grain) return grain;
  return std::max(grain, std::min(count / (8 * int64_t{pool.size()}), kMostGrainBytes / item_bytes));
}

}  // namespace unbent::kernels
