#pragma once

#include <algorithm>
#include <chrono>

namespace unbent::bench {

#if defined(__x86_64__)
#define UNBENT_WIDE_FMA __attribute__((target("avx2,fma")))
inline constexpr int kPeakLanes = 8;
#else
#define UNBENT_WIDE_FMA
inline constexpr int kPeakLanes = 4;
#endif

/// Runs independent chains of fused multiply-adds, and returns how many operations that was.
UNBENT_WIDE_FMA __attribute__((noinline, optimize("fp-contract=fast"))) inline double run_fma_chains() {
  using Vector = float __attribute__((vector_size(kPeakLanes * sizeof(float))));
  constexpr int kChains = 12;
  constexpr int kTurns = 200000;
  static volatile float seed = 0.5F;
  const Vector factor = Vector{} + seed;
  Vector sums[kChains];
#pragma GCC unroll 12
  for (Vector& sum : sums) sum = Vector{} + seed;
  for (int turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
#pragma GCC unroll 12
  for (const Vector& sum : sums) seed = std::min(0.5F, sum[0] + sum[kPeakLanes - 1]);
  return 2.0 * kPeakLanes * kChains * kTurns;
}

/// FLOP/s of one core with AVX2 or NEON.
inline double fma_peak() {
  static const double peak = [] {
    double best = 0;
    for (int round = 0; round < 50; ++round) {
      const auto start = std::chrono::steady_clock::now();
      const double operations = run_fma_chains();
      best = std::max(
          best, operations / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best;
  }();
  return peak;
}

}  // namespace unbent::bench
