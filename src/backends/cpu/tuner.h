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
    int64_t weight_bytes;
    ThreadPool& pool;
  };

  /// Null if the options ask neither for tuning nor for a cache, or if the session is on a GPU.
  static std::shared_ptr<Tuner> open(const SessionOptions& options);

  explicit Tuner(const SessionOptions& options);

  /// The first candidate is the cost model's choice. If it is tuning and the key is new, it calls `run` on
  /// each a few times. Users' files hold what `name_of` gives, so a name must keep its meaning.
  template <class Candidate, class Run>
  Candidate choose(const Trial& trial, const std::vector<Candidate>& candidates,
                   std::string_view (*name_of)(Candidate), const Run& run) {
    std::vector<std::string> names;
    names.reserve(candidates.size());
    for (const Candidate candidate : candidates) names.emplace_back(name_of(candidate));
    return candidates[choose_place(trial, names, [&](size_t place) { run(candidates[place]); })];
  }

 private:
  size_t choose_place(const Trial& trial, std::span<const std::string> names, FunctionRef<void(size_t)> run);

  TimingCache cache_;
};

}  // namespace unbent::cpu
