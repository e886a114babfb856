#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/function_ref.h"

namespace unbent {

class Crew;

/// Persistent workers that spin briefly between jobs, then sleep. Callers that come at once share them.
/// Safe to use on both sides of a fork.
///
/// Which thread runs a task, and how many help, is chance. So work is divided by `size()` alone, and a task
/// never waits for one that has not begun.
class ThreadPool {
 public:
  using LaneTask = FunctionRef<void(int64_t index, int lane)>;

  static constexpr int kMostThreads = 1024;

  /// `threads` counts the caller. Workers start with the first job that needs them.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  /// A pool of one thread, for kernels called from inside a task.
  static ThreadPool& serial();
  /// The process's pool if `threads` is 0 or the number of usable cores, and otherwise a new one. The
  /// process's lives while anyone holds it. Threads pinned to other processors get another.
  static std::shared_ptr<ThreadPool> open(int threads);

  int size() const { return size_; }

  /// Runs task(0) to task(count - 1) until one throws, and rethrows the first exception.
  ///
  /// Thread t starts on the t-th contiguous share, which keeps its data in its own cache from job
  /// to job, then helps the others. Cancellation is polled between tasks, so one that may last over
  /// some 20 ms must poll too.
  void for_each(int64_t count, FunctionRef<void(int64_t)> task) {
    if (count > 1) {
      run_tasks(count, [task](int64_t index, int /*lane*/) { task(index); });
    } else if (count == 1) {
      task(0);
    }
  }

  /// As `for_each`. A task also learns its lane: a number below `size()` that no other running task of this
  /// job has, and so an index for state that tasks reuse.
  void for_each_in_lanes(int64_t count, LaneTask task) {
    if (count > 1) {
      run_tasks(count, task);
    } else if (count == 1) {
      task(0, 0);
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

  /// For the simulation of many cores in bench/: if set, it runs every pool's jobs of several tasks.
  static inline void (*stand_in)(int threads, int64_t count, LaneTask task) = nullptr;

 private:
  void run_tasks(int64_t count, LaneTask task);
  void split(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task);
  Crew& crew();

  int size_;
  std::atomic<Crew*> crew_{nullptr};
};

}  // namespace unbent
