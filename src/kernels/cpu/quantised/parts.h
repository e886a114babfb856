#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/gemm/epilogue.h"

// How the quantised products cut up their results.

namespace unbent::kernels {

/// No target's panels are wider.
inline constexpr int64_t kWidestPanel = 32;

/// A rectangle of a product's result. Its first column starts a panel.
struct Part {
  int64_t row = 0;
  int64_t rows = 0;
  int64_t column = 0;
  int64_t columns = 0;
};

/// Covers `whole` with parts of at most `most_rows` rows, for the pool's threads. Threads share rows, which
/// keeps each one's results in its cache for the next step, as long as that leaves `fewest_rows` to each.
void for_each_part(const Part& whole, int64_t depth, int64_t fewest_rows, int64_t most_rows, ThreadPool& pool,
                   FunctionRef<void(const Part&)> compute);

/// A few rows of one panel, on their way to the epilogue.
struct Strip : Part {
  /// Rows of panel_width() floats, to be set to the products plus `bias`, which is as wide.
  float* sums = nullptr;
  const float* bias = nullptr;
};

/// Computes a part, panel by panel.
void for_each_strip(const Part& part, const Epilogue& epilogue, OutputRows out,
                    FunctionRef<void(const Strip&)> compute);

}  // namespace unbent::kernels
