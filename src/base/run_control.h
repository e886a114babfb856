#pragma once

#include <unbent/session.h>

namespace unbent {

/// Seconds on a monotonic clock.
double now_seconds();

/// The limits of one run, shared by all its stages. For the calling thread only.
class RunControl {
 public:
  /// A `memory_limit` of 0 means what the machine has.
  explicit RunControl(const RunOptions& options, size_t memory_limit = 0);

  /// Throws Cancelled if the run should stop. Cheap enough for every iteration of a loop.
  void poll();

  size_t memory_limit() const { return memory_limit_; }
  std::vector<KernelEvent>* profile() const { return options_.profile; }
  const RunOptions& options() const { return options_; }

  /// Whether the outputs of the stage that is running are to stay on its device.
  bool outputs_stay = false;

 private:
  const RunOptions& options_;
  size_t memory_limit_;
  double start_;
  double last_asked_;
};

}  // namespace unbent
