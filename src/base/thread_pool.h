#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/function_ref.h"

namespace unbent {

/// Persistent workers that spin briefly between jobs, then sleep. Safe to share between callers,
/// and to use on both sides of a fork.
class ThreadPool {
 public:
  /// `threads` counts the caller. Workers start with the first job that needs them.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  /// A pool of one thread, for kernels called from inside a task.
  static ThreadPool& serial();

  int size() const { return size_; }

  /// Runs task(0) to task(count - 1) until one throws, and rethrows the first exception.
  ///
  /// Thread t starts on the t-th contiguous share, which keeps its data in its own cache from job
  /// to job, then helps the others. While the workers serve another job the caller runs every task
  /// itself, so a task must never wait for another. Cancellation is polled between tasks, so one
  /// that may last over some 20 ms must poll too.
  void for_each(int64_t count, FunctionRef<void(int64_t)> task) {
    if (count > 1) {
      run_tasks(count, task);
    } else if (count == 1) {
      task(0);
    }
  }

  /// Covers [0, count) with ranges of about `grain` items or more: a few for each thread, or as many
  /// as keep each short enough to wait for when the run is cancelled.
  void for_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t begin, int64_t end)> task) {
    if (count >= 2 * grain) {
      split(count, grain, task);
    } else if (count > 0) {
      task(0, count);
    }
  }

 private:
  class Crew;

  void run_tasks(int64_t count, FunctionRef<void(int64_t)> task);
  bool share(int64_t count, FunctionRef<void(int64_t)> task);
  void split(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task);

  int size_;
  /// The generation of the process that holds the crew, or 0: a claim does not survive a fork.
  std::atomic<uint32_t> holder_{0};
  std::unique_ptr<Crew> crew_;
};

}  // namespace unbent
