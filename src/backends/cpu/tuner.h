#pragma once

#include "backends/common/timing_cache.h"
#include "base/thread_pool.h"

namespace unbent::cpu {

/// Chooses between ways to run a kernel, by a timing cache or by timing them. Safe to share between threads.
class Tuner {
 public:
  struct Trial {
    /// The kernel and all its sizes, on one line.
    std::string key;
    /// The first is the cost model's choice.
    int candidates;
    int64_t weight_bytes;
    ThreadPool& pool;
  };

  /// Null if the options ask neither for tuning nor for a cache, or if the session is on a GPU.
  static std::shared_ptr<Tuner> open(const SessionOptions& options);

  explicit Tuner(const SessionOptions& options);

  /// If it is tuning and the key is new, it calls `run` on each candidate a few times.
  int choose(const Trial& trial, FunctionRef<void(int candidate)> run);

 private:
  TimingCache cache_;
};

}  // namespace unbent::cpu
