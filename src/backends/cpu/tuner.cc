#include "backends/cpu/tuner.h"

#include "base/check.h"
#include "base/memory.h"
#include "base/platform/machine.h"
#include "base/run_control.h"
#include "kernels/cpu/target.h"

namespace unbent::cpu {
namespace {

/// The AVX targets have the same candidates, so a processor keeps its results when it gains a better target.
std::vector<std::string> describe_machines() {
  const kernels::Target own = kernels::active_target();
  const std::string processor = describe_processor();
  std::vector<std::string> machines{std::string(name_of(own)) + processor};
  for (const kernels::Target other : kernels::available_targets()) {
    if (has_avx(own) && has_avx(other)) machines.push_back(std::string(name_of(other)) + processor);
  }
  return machines;
}

/// In a model, large weights come from memory; timed again and again they would sit in cache.
class CacheSweeper {
 public:
  explicit CacheSweeper(int64_t weight_bytes)
      : lines_(weight_bytes >= kLargeWeights ? kBytes / kAlignment : 0),
        memory_(allocate(lines_ * kAlignment)) {}

  void sweep(ThreadPool& pool) const {
    pool.for_ranges(lines_, kLinesPerTask, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) memory_.get()[line * kAlignment] = std::byte{1};
    });
  }

 private:
  static constexpr int64_t kLargeWeights = 1 << 20;
  static constexpr int64_t kBytes = 64 << 20;
  static constexpr int64_t kLinesPerTask = 1 << 12;

  int64_t lines_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace

std::shared_ptr<Tuner> Tuner::open(const SessionOptions& options) {
  return options.device == kHost && TimingCache::is_wanted(options) ? std::make_shared<Tuner>(options)
                                                                    : nullptr;
}

Tuner::Tuner(const SessionOptions& options) : cache_(options, describe_machines()) {}

size_t Tuner::choose_place(const Trial& trial, std::span<const std::string> names,
                           FunctionRef<void(size_t)> run) {
  std::optional<CacheSweeper> sweeper;
  return cache_.choose(fmt::format("{} threads {}", trial.key, trial.pool.size()), names,
                       [&](size_t candidate) {
                         if (!sweeper) sweeper.emplace(trial.weight_bytes);
                         sweeper->sweep(trial.pool);
                         const double start = now_seconds();
                         run(candidate);
                         return now_seconds() - start;
                       });
}

}  // namespace unbent::cpu
