#include "base/run_control.h"

#include <ctime>

#include "base/check.h"
#include "base/platform/machine.h"

namespace unbent {
namespace {

double read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// Ticks every few milliseconds, and takes a few nanoseconds to read.
double coarse_seconds() { return read_clock(CLOCK_MONOTONIC_COARSE); }

}  // namespace

double now_seconds() { return read_clock(CLOCK_MONOTONIC); }

RunControl::RunControl(const RunOptions& options, size_t memory_limit)
    : options_(options),
      memory_limit_(memory_limit != 0 ? memory_limit : usable_memory()),
      start_(now_seconds()),
      last_asked_(start_) {}

void RunControl::poll() {
  if (outer_ != nullptr) outer_->poll();
  if (options_.terminate != nullptr && options_.terminate->load(std::memory_order_relaxed))
    throw Stopped{"the run was terminated"};
  if (options_.timeout_seconds <= 0 && !options_.interrupted) return;
  const double now = coarse_seconds();
  expect_in_time(now);
  constexpr double kAskInterval = 0.05;
  if (options_.interrupted && now - last_asked_.load(std::memory_order_relaxed) > kAskInterval)
    ask_caller(now);
  if (interrupted_.load(std::memory_order_relaxed)) throw Stopped{"the run was interrupted"};
}

void RunControl::expect_in_time() const {
  if (options_.timeout_seconds > 0) expect_in_time(now_seconds());
}

void RunControl::expect_in_time(double now) const {
  if (options_.timeout_seconds > 0 && now - start_ > options_.timeout_seconds)
    throw Stopped{fmt::format("the run passed its timeout of {} s", options_.timeout_seconds)};
}

void RunControl::ask_caller(double now) {
  if (std::this_thread::get_id() != caller_) return;
  last_asked_ = now;
  // It may be a Python signal handler, whose own runs are no part of this one.
  const ScopedLimits unlimited{ThreadLimits()};
  if (options_.interrupted()) interrupted_ = true;
}

void with_control(const RunOptions& options, size_t memory_limit, FunctionRef<void(RunControl&)> work) {
  try {
    RunControl control(options, memory_limit);
    work(control);
    control.expect_in_time();
  } catch (const Stopped& stopped) {
    throw Cancelled(stopped.why);
  }
}

}  // namespace unbent
