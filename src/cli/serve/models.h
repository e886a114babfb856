#pragma once

#include <array>

#include "cli/serve/scheduler.h"

namespace unbent::cli {

/// Upper bounds of the latency histogram, in seconds.
inline constexpr std::array kLatencyBuckets = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
                                               0.1,   0.25,   0.5,   1.0,  2.5,   10.0};

struct Counters {
  std::map<int, int64_t> replies_by_status;
  /// These three are of successful requests.
  std::array<int64_t, kLatencyBuckets.size()> within{};
  int64_t count = 0;
  double seconds = 0;
};

class ServedModel {
 public:
  ServedModel(Session session, const Scheduler::Options& options) : scheduler(std::move(session), options) {}

  void record(int status, double seconds);
  Counters counters() const;

  Scheduler scheduler;
  /// Requests that are being read, waiting or running.
  std::atomic<int> admitted = 0;

 private:
  mutable std::mutex mutex_;
  Counters counters_;
};

using ServedModels = std::map<std::string, ServedModel>;

/// In Prometheus's text format.
std::string format_metrics(const ServedModels& models);

}  // namespace unbent::cli
