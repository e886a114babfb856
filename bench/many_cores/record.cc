#include "record.h"

#include <algorithm>
#include <ctime>

#include "base/check.h"
#include "base/run_control.h"
#include "base/thread_pool.h"

namespace unbent::bench {
namespace {

double cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// Reading the CPU clock is a system call, which would count beside a short task.
double clock_cost() {
  double least = 1;
  for (int i = 0; i < 1000; ++i) {
    const double start = cpu_seconds();
    least = std::min(least, cpu_seconds() - start);
  }
  return least;
}

/// While it lives, it runs the jobs of every pool.
class Timeline {
 public:
  using Kind = Stretch::Kind;

  Timeline() {
    stretches.reserve(1 << 16);
    active = this;
    ThreadPool::stand_in = [](int threads, int64_t count, ThreadPool::LaneTask task) {
      active->run(threads, count, task);
    };
  }
  ~Timeline() { ThreadPool::stand_in = nullptr; }
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;

  void end_stretch(Kind kind) {
    const double cpu = cpu_seconds();
    const double wall = now_seconds();
    stretches.push_back({kind, wall_, wall, std::max(cpu - cpu_ - clock_cost_, 0.0)});
    cpu_ = cpu;
    wall_ = wall;
  }

  std::vector<Stretch> stretches;

 private:
  void run(int threads, int64_t count, ThreadPool::LaneTask task) {
    if (is_in_task_) {
      for (int64_t index = 0; index < count; ++index) task(index, 0);
      return;
    }
    end_stretch(Kind::Serial);
    is_in_task_ = threads > 1;
    const int64_t shares = std::min<int64_t>(count, threads);
    for (int64_t index = 0; index < count; ++index) {
      task(index, static_cast<int>(index * shares / count));
      end_stretch(threads == 1 ? Kind::Serial : index == 0 ? Kind::FirstTask : Kind::LaterTask);
    }
    is_in_task_ = false;
  }

  static inline Timeline* active = nullptr;
  bool is_in_task_ = false;
  double clock_cost_ = clock_cost();
  double cpu_ = cpu_seconds();
  double wall_ = now_seconds();
};

std::vector<Stretch> stretches_of(const Session& session, const Feed& feed, const RunOptions& options) {
  Timeline timeline;
  session.run(feed, {}, options);
  timeline.end_stretch(Stretch::Kind::Serial);
  return std::move(timeline.stretches);
}

/// Minima would flatter a run that is cut into more stretches.
double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

}  // namespace

Recording::Recording(const Session& session, const Feed& feed) : session_(session), feed_(feed) {
  // The first run compiles and allocates, and any may be interrupted, so the quickest is kept.
  const auto length = [](const std::vector<Stretch>& run) { return run.back().end - run.front().start; };
  for (int run = 0; run < 4; ++run) {
    std::vector<KernelEvent> events;
    std::vector<Stretch> stretches = stretches_of(session, feed, {.profile = &events});
    if (run > 1 && length(stretches) > length(stretches_)) continue;
    stretches_ = std::move(stretches);
    events_ = std::move(events);
  }
  seconds_.resize(stretches_.size());
}

void Recording::time_a_run() {
  const std::vector<Stretch> timed = stretches_of(session_, feed_, {});
  if (!std::ranges::equal(timed, stretches_, {}, &Stretch::kind, &Stretch::kind))
    fail("expected the same jobs and tasks in every run");
  for (size_t i = 0; i < timed.size(); ++i) seconds_[i].push_back(timed[i].seconds);
}

std::vector<KernelTimes> Recording::kernels() const {
  std::vector<KernelTimes> kernels;
  kernels.reserve(events_.size() + 1);
  for (const KernelEvent& event : events_)
    kernels.push_back({event.kernel, event.sources.empty() ? "" : event.sources.front()});
  kernels.push_back({"outside the kernels"});

  const auto end_of = [&](size_t k) { return events_[k].start_seconds + events_[k].seconds; };
  size_t first = 0;
  for (const Stretch& stretch : stretches_) {
    while (first < events_.size() && end_of(first) <= stretch.start) ++first;
    // The kernels that a stretch spans divide its time as they did in the profile.
    std::map<size_t, double> parts;
    for (size_t k = first; k < events_.size() && events_[k].start_seconds < stretch.end; ++k)
      parts[k] = std::min(end_of(k), stretch.end) - std::max(events_[k].start_seconds, stretch.start);
    double whole = 0;
    for (const auto& [k, part] : parts) whole += part;
    if (whole == 0 || &stretch == &stretches_.front() || &stretch == &stretches_.back()) {
      parts[events_.size()] = stretch.end - stretch.start - whole;
      whole = stretch.end - stretch.start;
    }

    const double seconds = median(seconds_[&stretch - stretches_.data()]);
    if (stretch.kind == Stretch::Kind::Serial) {
      for (const auto& [k, part] : parts) kernels[k].serial += seconds * part / whole;
      continue;
    }
    std::vector<std::vector<double>>& jobs = kernels[parts.begin()->first].jobs;
    if (stretch.kind == Stretch::Kind::FirstTask) jobs.emplace_back();
    jobs.back().push_back(seconds);
  }
  return kernels;
}

}  // namespace unbent::bench
