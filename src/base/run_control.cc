#include "base/run_control.h"

#include <ctime>

#include "base/check.h"
#include "base/machine.h"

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
  constexpr double kAskInterval = 0.05;
  if (options_.terminate != nullptr && options_.terminate->load(std::memory_order_relaxed)) {
    throw Cancelled("the run was terminated");
  }
  if (options_.timeout_seconds <= 0 && !options_.interrupted) return;
  const double now = coarse_seconds();
  if (options_.timeout_seconds > 0 && now - start_ > options_.timeout_seconds) {
    throw Cancelled(fmt::format("the run passed its timeout of {} s", options_.timeout_seconds));
  }
  if (options_.interrupted && now - last_asked_ > kAskInterval) {
    last_asked_ = now;
    if (options_.interrupted()) throw Cancelled("the run was interrupted");
  }
}

}  // namespace unbent
