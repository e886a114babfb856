#include "base/platform/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <fstream>
#include <set>

namespace unbent {
namespace {

void tighten(std::optional<double>& limit, double value) {
  if (value > 0) limit = std::min(limit.value_or(value), value);
}

/// Zero where the file is missing or says "max".
double read_number(const std::string& path) {
  double value = 0;
  std::ifstream(path) >> value;
  return value;
}

void read_group(const std::string& mount, const std::string& group, CgroupLimits& limits) {
  double quota = 0;
  double period = 0;
  if (std::ifstream(mount + group + "/cpu.max") >> quota >> period) tighten(limits.cores, quota / period);
  tighten(limits.bytes, read_number(mount + group + "/memory.max"));

  period = read_number(mount + "/cpu" + group + "/cpu.cfs_period_us");
  if (period > 0) tighten(limits.cores, read_number(mount + "/cpu" + group + "/cpu.cfs_quota_us") / period);
  tighten(limits.bytes, read_number(mount + "/memory" + group + "/memory.limit_in_bytes"));
}

const CgroupLimits& own_limits() {
  static const CgroupLimits limits = read_cgroup_limits("/proc/self/cgroup", "/sys/fs/cgroup");
  return limits;
}

/// How many processors a mask such as "00ff,00000003" names, and at least one.
int count_cpus(const std::string& path) {
  std::ifstream file(path);
  int count = 0;
  for (uint32_t word = 0; file >> std::hex >> word; file.ignore()) count += std::popcount(word);
  return std::max(count, 1);
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::string& membership, const std::string& mount) {
  std::set<std::string> groups{""};
  std::ifstream file(membership);
  for (std::string line; std::getline(file, line);) {
    std::string group = line.substr(std::min(line.find('/'), line.size()));
    for (; group.size() > 1; group.resize(group.rfind('/'))) groups.insert(group);
  }
  CgroupLimits limits;
  for (const std::string& group : groups) read_group(mount, group, limits);
  return limits;
}

std::vector<int> allowed_cpus() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return {};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

int usable_cores() {
  // Two threads of one core share its FMA units, so each core counts once.
  std::set<int> cores;
  for (const int cpu : allowed_cpus()) {
    int first_sibling = cpu;
    std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list") >>
        first_sibling;
    cores.insert(first_sibling);
  }
  const auto count = static_cast<double>(cores.size());
  return std::max(1, static_cast<int>(std::min(count, std::ceil(own_limits().cores.value_or(count)))));
}

// glibc's sysconf knows no cache of an Arm core, nor who shares one, and on a hybrid processor it answers
// for whichever core the process started on.
CacheSizes read_cache_sizes(const std::string& cpu) {
  CacheSizes sizes{.level1 = 32 << 10, .level2 = 1 << 20};
  const int siblings = count_cpus(cpu + "/topology/thread_siblings");
  for (int index = 0;; ++index) {
    const std::string cache = cpu + "/cache/index" + std::to_string(index);
    std::string type;
    if (!(std::ifstream(cache + "/type") >> type)) return sizes;
    const auto level = static_cast<int>(read_number(cache + "/level"));
    const auto kibibytes = static_cast<int64_t>(read_number(cache + "/size"));
    if (type == "Instruction" || level < 1 || level > 2 || kibibytes <= 0) continue;
    const int cores = std::max(count_cpus(cache + "/shared_cpu_map") / siblings, 1);
    (level == 1 ? sizes.level1 : sizes.level2) = (kibibytes << 10) / cores;
  }
}

const CacheSizes& cache_sizes() {
  static const CacheSizes sizes = read_cache_sizes("/sys/devices/system/cpu/cpu0");
  return sizes;
}

std::string describe_processor() {
  std::string text;
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    for (const char* field : {"cpu family", "model", "cache size", "CPU implementer", "CPU part"}) {
      if (line.starts_with(field)) text += "," + line.substr(line.find(':') + 1);
    }
  }
  return text;
}

int current_cpu() { return sched_getcpu(); }

void leave_cpu(int cpu) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

size_t usable_memory() {
  static const double physical =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGE_SIZE));
  return static_cast<size_t>(std::min(physical, own_limits().bytes.value_or(physical)));
}

}  // namespace unbent
