#pragma once

// The threads behind a ThreadPool. A caller takes one of a few slots, describes its job there, posts a
// notice and starts on the tasks itself. The notice says which slots are taken, and how many workers their
// jobs could use between them. That many, counted from the first, come to help; the rest sleep on.

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "base/memory.h"
#include "base/platform/fork.h"
#include "base/thread_pool.h"

namespace unbent {

class Crew {
 public:
  /// `size` counts a caller, whose lane is 0. A worker's lane is its number, from 1.
  explicit Crew(int size);
  ~Crew();
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  void start();
  /// Whether it was made before a fork, in which its threads were lost.
  bool is_inherited() const { return born_in_ != process_generation(); }

  /// False, with nothing done, if every slot is taken.
  bool run(int64_t count, ThreadPool::LaneTask task);

 private:
  class Job;

  struct alignas(8) Notice {
    /// A bit for each slot that is taken.
    uint32_t slots;
    uint16_t wanted;
    /// Tells a notice from the last. A worker that it deceives by wrapping round merely misses a job.
    uint16_t serial;

    bool operator==(const Notice&) const = default;
    bool calls(int worker, Notice seen) const { return *this != seen && worker <= wanted; }
  };

  static constexpr int kSlots = 32;
  static constexpr int kWorkersInWord = 32;

  int take_slot(int wanted);
  void free_slot(int slot, int wanted);
  void post();
  void wake(int wanted);

  void work(int self);
  void help(int self, Notice notice);
  Notice await_notice(int self, Notice seen);
  void sleep(int self, Notice seen);
  void leave_callers_cpu(std::chrono::steady_clock::time_point& not_before) const;

  int size_;
  uint32_t born_in_ = process_generation();
  std::unique_ptr<Job[]> jobs_;
  std::vector<std::thread> workers_;
  std::atomic<bool> stopping_{false};
  std::atomic<int> caller_cpu_{-1};
  /// What the next notice will say. Only callers touch it, so ending a job disturbs no worker.
  alignas(kAlignment) std::atomic<Notice> taken_{Notice{}};
  alignas(kAlignment) std::atomic<Notice> notice_{Notice{}};
  /// A bit for each worker.
  alignas(kAlignment) std::array<std::atomic<uint32_t>, ThreadPool::kMostThreads / kWorkersInWord> asleep_{};
};

}  // namespace unbent
