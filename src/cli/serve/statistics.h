#pragma once

#include <array>
#include <map>
#include <mutex>

namespace unbent::cli {

/// Upper bounds of the latency histogram, in seconds.
inline constexpr std::array kLatencyBuckets = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                               0.1,   0.25,   0.5,   1.0,  2.5,   10.0};

struct Duration {
  int64_t count = 0;
  double seconds = 0;

  void add(double more) {
    ++count;
    seconds += more;
  }
};

/// Joining the inputs, running the model, and sharing out its outputs.
struct ComputeDurations {
  Duration input;
  Duration infer;
  Duration output;
};

/// What one version of a model has done since it was loaded.
struct Counters {
  std::map<int, int64_t> replies_by_status;
  /// Of whole requests.
  Duration success;
  Duration failure;
  std::array<int64_t, kLatencyBuckets.size()> successes_within{};
  /// Milliseconds since 1970.
  int64_t last_request = 0;

  /// Every run that was started; a batch is one.
  int64_t runs = 0;
  /// The rest is of runs whose outputs were used.
  int64_t items = 0;
  Duration queue;
  ComputeDurations by_request;
  std::map<int64_t, ComputeDurations> by_batch_size;
};

class Statistics {
 public:
  template <class Change>
  void update(const Change& change) {
    const std::lock_guard lock(mutex_);
    change(counters_);
  }
  void record_reply(int status, double seconds);

  Counters counters() const {
    const std::lock_guard lock(mutex_);
    return counters_;
  }

 private:
  mutable std::mutex mutex_;
  Counters counters_;
};

}  // namespace unbent::cli
