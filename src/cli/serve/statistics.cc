#include "cli/serve/statistics.h"

#include <chrono>

namespace unbent::cli {

void Statistics::record_reply(int status, double seconds) {
  const auto time = std::chrono::system_clock::now().time_since_epoch();
  update([&](Counters& counters) {
    ++counters.replies_by_status[status];
    counters.last_request = std::chrono::duration_cast<std::chrono::milliseconds>(time).count();
    (status == 200 ? counters.success : counters.failure).add(seconds);
    for (size_t i = 0; i < kLatencyBuckets.size(); ++i)
      counters.successes_within[i] += status == 200 && seconds <= kLatencyBuckets[i] ? 1 : 0;
  });
}

}  // namespace unbent::cli
