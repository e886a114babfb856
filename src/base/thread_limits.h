#pragma once

namespace unbent {

class MemoryAllowance;
class RunControl;

/// What bounds the work of a thread. Kernels and plain definitions find it here, so it is no argument of
/// theirs, and a pool lends its caller's to the workers. Null means no bound.
struct ThreadLimits {
  RunControl* control = nullptr;
  const MemoryAllowance* allowance = nullptr;
};

const ThreadLimits& thread_limits();

/// Replaces this thread's limits while it lives.
class ScopedLimits {
 public:
  explicit ScopedLimits(ThreadLimits limits);
  explicit ScopedLimits(const MemoryAllowance& allowance)
      : ScopedLimits(ThreadLimits{thread_limits().control, &allowance}) {}
  ~ScopedLimits();
  ScopedLimits(const ScopedLimits&) = delete;
  ScopedLimits& operator=(const ScopedLimits&) = delete;

 private:
  ThreadLimits before_;
};

}  // namespace unbent
