#pragma once

#include "cli/profile.h"

namespace unbent::cli {

/// Seconds. Throws Cancelled after Ctrl-C, which a short run may end too soon to notice.
double time_run(const Session& session, const Feed& feed, const RunOptions& options);

/// Of so many runs, or of 20 if that is fewer.
Profile profile_runs(const Session& session, const Feed& feed, RunOptions options, size_t runs);

double mean(const std::vector<double>& values);
/// Of an even count, the mean of the middle two.
double median(std::vector<double> values);
double percentile(const std::vector<double>& sorted, double percent);

}  // namespace unbent::cli
