#include "backends/cpu/tuner.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/check.h"
#include "base/memory.h"
#include "base/run_control.h"

namespace unbent::cpu {
namespace {

constexpr int kWarningSeverity = 2;

/// In a model, large weights come from memory; timed again and again they would sit in cache.
class CacheSweeper {
 public:
  explicit CacheSweeper(int64_t weight_bytes)
      : lines_(weight_bytes >= kLargeWeights ? kBytes / kAlignment : 0),
        memory_(allocate(lines_ * kAlignment)) {}

  void sweep(ThreadPool& pool) const {
    pool.for_ranges(lines_, 1, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) memory_.get()[line * kAlignment] = std::byte{1};
    });
  }

 private:
  static constexpr int64_t kLargeWeights = 1 << 20;
  static constexpr int64_t kBytes = 64 << 20;

  int64_t lines_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace

std::shared_ptr<Tuner> Tuner::open(const SessionOptions& options) {
  const char* variable = std::getenv("UNBENT_TIMING_CACHE");
  std::string path = options.timing_cache.empty() && variable != nullptr ? variable : options.timing_cache;
  return options.tune || !path.empty() ? std::make_shared<Tuner>(options, std::move(path)) : nullptr;
}

Tuner::Tuner(const SessionOptions& options, std::string path)
    : tunes_(options.tune), reports_(options.log_severity <= kWarningSeverity), path_(std::move(path)) {
  if (path_.empty()) return;
  std::optional<Timings> read = read_timings(path_, machine_);
  if (!read && reports_) {
    fmt::print(stderr,
               "unbent: ignoring the timing cache {}, which is damaged or from another machine or version\n",
               path_);
  }
  timings_ = std::move(read).value_or(Timings());
  if (tunes_) save();  // so that a path that cannot be written is refused before any tuning
}

int Tuner::choose(Trial trial, FunctionRef<void(int)> run) {
  trial.key += fmt::format(" threads {}", trial.pool.size());
  std::unique_lock lock(mutex_);
  const auto found = timings_.find(trial.key);
  if (found != timings_.end() && found->second >= 0 && found->second < trial.candidates) return found->second;
  if (!tunes_) return 0;
  // Other threads wait, which keeps them from disturbing the clock.
  const int choice = timings_[trial.key] = measure(trial, run);
  if (!path_.empty()) save();
  return choice;
}

int Tuner::measure(const Trial& trial, FunctionRef<void(int)> run) const {
  constexpr int kRounds = 5;
  // What a candidate must gain on the cost model's choice for it not to be noise.
  constexpr double kMargin = 0.97;
  const CacheSweeper sweeper(trial.weight_bytes);
  std::vector<double> seconds(trial.candidates, std::numeric_limits<double>::infinity());
  for (int round = 0; round < kRounds; ++round) {
    for (int candidate = 0; candidate < trial.candidates; ++candidate) {
      sweeper.sweep(trial.pool);
      const double start = now_seconds();
      run(candidate);
      seconds[candidate] = std::min(seconds[candidate], now_seconds() - start);
    }
  }
  const auto fastest = static_cast<int>(std::ranges::min_element(seconds) - seconds.begin());
  const int choice = seconds[fastest] < kMargin * seconds[0] ? fastest : 0;
  if (reports_) {
    fmt::print(stderr, "unbent: tuned {}: candidate {} of {}, {:.0f} us (default {:.0f} us)\n", trial.key,
               choice + 1, trial.candidates, seconds[choice] * 1e6, seconds[0] * 1e6);
  }
  return choice;
}

/// Keeps what other sessions have added since this one read the file.
void Tuner::save() {
  timings_.merge(read_timings(path_, machine_).value_or(Timings()));
  write_timings(path_, machine_, timings_);
}

}  // namespace unbent::cpu
