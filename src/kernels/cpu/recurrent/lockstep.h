#pragma once

#include "base/thread_pool.h"

namespace unbent::kernels {

inline constexpr int64_t kMostLockstepShares = 16;

/// Calls work(round, share) once for each pair, and begins a round only when the one before has ended.
/// If `work` throws, all stop.
///
/// All rounds are one job of the pool, so a round costs little more than a cache line's trip between
/// cores. A thread waits only for work that is under way: a share that nobody has begun it takes itself.
void run_in_lockstep(ThreadPool& pool, int64_t rounds, int64_t shares,
                     FunctionRef<void(int64_t round, int64_t share)> work);

}  // namespace unbent::kernels
