#pragma once

#include <algorithm>
#include <cstdint>
#include <queue>
#include <vector>

namespace unbent::bench {

/// How long a job with tasks of these lengths takes, as a ThreadPool of `workers` deals them out: each worker
/// starts on its own contiguous share, then helps with the next ones.
inline double job_seconds(const std::vector<double>& tasks, int workers) {
  const int64_t count = std::ssize(tasks);
  const int64_t shares = std::min<int64_t>(count, workers);
  std::vector<int64_t> next(shares);
  // When a worker is free, and the share that it is on.
  using Worker = std::pair<double, int64_t>;
  std::priority_queue<Worker, std::vector<Worker>, std::greater<>> free;
  for (int64_t share = 0; share < shares; ++share) {
    next[share] = count * share / shares;
    free.emplace(0, share);
  }
  double end = 0;
  for (int64_t begun = 0; begun < count; ++begun) {
    auto [time, share] = free.top();
    free.pop();
    while (next[share] == count * (share + 1) / shares) share = (share + 1) % shares;
    time += tasks[next[share]++];
    end = std::max(end, time);
    free.emplace(time, share);
  }
  return end;
}

}  // namespace unbent::bench
