#pragma once

#include <unbent/session.h>

#include <thread>

#include "base/function_ref.h"
#include "base/thread_limits.h"

namespace unbent {

/// Seconds on a monotonic clock.
double now_seconds();

/// What a poll throws. It is no Error, since many handlers take an Error for a fact about the model,
/// and would compile it into a variant.
struct Stopped {
  std::string why;
};

/// The limits of one run, shared by all its stages. While it lives, `poll_cancellation` on its thread
/// polls it. One that is made within another heeds that one too.
class RunControl {
 public:
  /// A `memory_limit` of 0 means what the machine has.
  explicit RunControl(const RunOptions& options, size_t memory_limit = 0);

  /// Throws Stopped if the run should stop. Cheap enough for every iteration of a loop, and safe on
  /// any thread.
  void poll();
  /// Throws Stopped if the timeout has passed, by a finer clock than `poll` reads.
  void expect_in_time() const;

  size_t memory_limit() const { return memory_limit_; }
  std::vector<KernelEvent>* profile() const { return options_.profile; }
  const RunOptions& options() const { return options_; }

  /// Whether the outputs of the stage that is running are to stay on its device.
  bool outputs_stay = false;

 private:
  void expect_in_time(double now) const;
  void ask_caller(double now);

  const RunOptions& options_;
  size_t memory_limit_;
  double start_;
  std::atomic<double> last_asked_;
  std::atomic<bool> interrupted_{false};
  std::thread::id caller_ = std::this_thread::get_id();
  RunControl* outer_ = thread_limits().control;
  ScopedLimits scope_{ThreadLimits{this, thread_limits().allowance}};
};

/// The way from the API into a run: throws Cancelled if `work` is stopped, or ends past its timeout.
void with_control(const RunOptions& options, size_t memory_limit, FunctionRef<void(RunControl&)> work);

}  // namespace unbent
