#pragma once

#include <unbent/session.h>

#include <mutex>

#include "backends/cpu/timing_cache.h"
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

  /// Null if the options ask neither for tuning nor for a cache.
  static std::shared_ptr<Tuner> open(const SessionOptions& options);

  Tuner(const SessionOptions& options, std::string path);

  /// If it is tuning and the key is new, it calls `run` on each candidate a few times.
  int choose(Trial trial, FunctionRef<void(int candidate)> run);

 private:
  int measure(const Trial& trial, FunctionRef<void(int)> run) const;
  void save();

  bool tunes_;
  bool reports_;
  std::string path_;
  std::string machine_ = describe_machine();
  std::mutex mutex_;
  Timings timings_;
};

}  // namespace unbent::cpu
