#include "cli/timing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cli/model.h"

namespace unbent::cli {

double time_run(const Session& session, const Feed& feed, const RunOptions& options) {
  if (was_interrupted()) throw Cancelled("interrupted");
  const double start = now();
  session.run(feed, {}, options);
  return now() - start;
}

Profile profile_runs(const Session& session, const Feed& feed, RunOptions options, size_t runs) {
  constexpr size_t kMostRuns = 20;
  Profile profile;
  for (size_t run = 0; run < std::min(runs, kMostRuns); ++run) {
    std::vector<KernelEvent> events;
    options.profile = &events;
    const double seconds = time_run(session, feed, options);
    profile.add_run(std::move(events), seconds);
  }
  return profile;
}

double mean(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double percentile(const std::vector<double>& sorted, double percent) {
  return sorted[std::lround(percent / 100 * static_cast<double>(sorted.size() - 1))];
}

}  // namespace unbent::cli
