#include "base/platform/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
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

int usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  // Two threads of one core share its FMA units, so each core counts once.
  std::set<int> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    int first_sibling = cpu;
    std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list") >>
        first_sibling;
    cores.insert(first_sibling);
  }
  const auto count = static_cast<double>(cores.size());
  return std::max(1, static_cast<int>(std::min(count, std::ceil(own_limits().cores.value_or(count)))));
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
