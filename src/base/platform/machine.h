#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace unbent {

/// The logical processors that this thread's affinity allows.
std::vector<int> allowed_cpus();

/// Physical cores that this process may use, by its affinity and its cgroup's quota.
int usable_cores();

/// Bytes of memory that the machine or this process's cgroup has.
size_t usable_memory();

/// The bytes of data cache that one core has. A cache that several cores share is divided between them.
struct CacheSizes {
  int64_t level1, level2;
};

/// Those of the machine's first core, so that every process divides its work alike.
const CacheSizes& cache_sizes();

/// From a folder in the form of /sys/devices/system/cpu/cpu0. What it does not tell is 32 KiB and 1 MiB.
CacheSizes read_cache_sizes(const std::string& cpu);

/// The processor's family, model and cache size, each after a comma. Timing caches hold this text.
std::string describe_processor();

/// The logical processor that this thread is on, or a negative number.
int current_cpu();
/// Moves this thread to another one that it may use, if there is any.
void leave_cpu(int cpu);

struct CgroupLimits {
  std::optional<double> cores;
  std::optional<double> bytes;
};

/// The tightest limits, in cgroup v1 or v2, on the groups that the file `membership` lists
/// (in the form of /proc/self/cgroup) and on their ancestors under `mount`.
CgroupLimits read_cgroup_limits(const std::string& membership, const std::string& mount);

}  // namespace unbent
