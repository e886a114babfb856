// Prints the fp32 GFLOP/s of fused multiply-adds alone, on the number of threads given.
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

#include "fma_spin.h"

namespace {

constexpr int kTrials = 21;

/// Some schedulers leave two new threads on one core for a second.
void pin_to_allowed_cpu(size_t index) {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  size_t skipped = index % CPU_COUNT(&cpus);
  int cpu = 0;
  while (!CPU_ISSET(cpu, &cpus) || skipped-- > 0) ++cpu;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
}

/// The median, since the first and last trials may have the machine to themselves.
void measure(size_t index, double& gigaflops) {
  pin_to_allowed_cpu(index);
  std::vector<double> rates(kTrials);
  for (double& rate : rates) {
    const auto start = std::chrono::steady_clock::now();
    const double flops = unbent::bench::spin();
    rate = 1e-9 * flops / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(rates);
  gigaflops = rates[kTrials / 2];
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<double> rates(std::max(1, argc > 1 ? std::atoi(argv[1]) : 1));
  std::vector<std::jthread> threads;
  threads.reserve(rates.size());
  for (double& rate : rates) threads.emplace_back(measure, threads.size(), std::ref(rate));
  threads.clear();
  std::printf("%.1f\n", std::accumulate(rates.begin(), rates.end(), 0.0));
}
