#pragma once

#include "backends/common/timing_cache.h"

// Version 1 of a timing cache held each candidate's place in a list. These files alone know those lists, as
// they were then, so the kernels' own lists and cost models are free to change.

namespace unbent {

/// Puts names for the places that `machine` wrote, and leaves out an entry that never meant a candidate.
/// Only cuBLASLt can list its algorithms, so their places stay, marked, until they are first looked up.
TimingCache::Timings migrate_version1(const TimingCache::Timings& places, std::string_view machine);

/// The place that such a mark stands for; nothing for a name.
std::optional<size_t> rank_in_version1(std::string_view name);

}  // namespace unbent
