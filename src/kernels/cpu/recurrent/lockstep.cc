#include "kernels/cpu/recurrent/lockstep.h"

#include <array>
#include <thread>

#include "base/cancellation.h"
#include "base/check.h"
#include "base/memory.h"

namespace unbent::kernels {
namespace {

struct Share {
  /// Counts of rounds. Others watch only `ended`, so that `begun` stays in its owner's cache.
  alignas(kAlignment) std::atomic<int64_t> begun{0};
  alignas(kAlignment) std::atomic<int64_t> ended{0};
  std::atomic<bool> has_owner{false};
};

}  // namespace

void run_in_lockstep(ThreadPool& pool, int64_t rounds, int64_t shares,
                     FunctionRef<void(int64_t round, int64_t share)> work) {
  constexpr int64_t kPatience = 1 << 14;
  UNBENT_CHECK(shares <= kMostLockstepShares);
  std::array<Share, kMostLockstepShares> all;
  std::atomic<bool> abandoned = false;
  const auto attempt = [&](int64_t round, int64_t index) {
    int64_t expected = round;
    if (!all[index].begun.compare_exchange_strong(expected, round + 1, std::memory_order_relaxed))
      return false;
    try {
      work(round, index);
    } catch (...) {
      abandoned = true;
      throw;
    }
    all[index].ended.store(round + 1, std::memory_order_release);
    return true;
  };
  const auto finish = [&](int64_t round, int64_t index) {
    Share& share = all[index];
    for (int64_t spins = 1; share.ended.load(std::memory_order_acquire) <= round; ++spins) {
      const bool late = spins % kPatience == 0;
      if (!late && (spins > 1 || share.has_owner.load(std::memory_order_relaxed))) continue;
      if (attempt(round, index)) {
        share.has_owner.store(false, std::memory_order_relaxed);
      } else if (late) {
        if (abandoned) return false;
        poll_cancellation();
        std::this_thread::yield();
      }
    }
    return true;
  };
  pool.for_each(shares, [&](int64_t own) {
    for (int64_t round = all[own].ended.load(std::memory_order_acquire) - 1; round < rounds; ++round) {
      if (!all[own].has_owner.load(std::memory_order_relaxed))
        all[own].has_owner.store(true, std::memory_order_relaxed);
      if (round >= 0) attempt(round, own);
      for (int64_t index = 0; index < shares; ++index) {
        if (!finish(round, index)) return;
      }
    }
  });
}

}  // namespace unbent::kernels
