#include "base/thread_pool.h"

#include <algorithm>
#include <cfenv>
#include <chrono>
#include <climits>
#include <exception>
#include <thread>
#include <vector>

#include "base/cancellation.h"
#include "base/platform/fork.h"
#include "base/platform/futex.h"
#include "base/platform/machine.h"
#include "base/shape.h"
#include "base/thread_limits.h"

namespace unbent {
namespace {

/// Longer than the serial gaps inside a run, and than a caller's pause between two runs in a loop.
constexpr std::chrono::microseconds kSpinTime{500};
constexpr std::chrono::milliseconds kMoveInterval{2};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

}  // namespace

class ThreadPool::Crew {
 public:
  explicit Crew(int size) : shares_(size) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    stopping_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
  }

  void start() {
    for (size_t index = 1; index < shares_.size(); ++index)
      workers_.emplace_back([this, index] { work(index); });
  }

  bool inherited() const { return born_in_ != process_generation(); }

  std::exception_ptr run(int64_t count, FunctionRef<void(int64_t)> task) {
    task_ = &task;
    limits_ = thread_limits();
    caller_cpu_.store(current_cpu(), std::memory_order_relaxed);
    const auto threads = static_cast<int64_t>(shares_.size());
    for (int64_t t = 0; t < threads; ++t) {
      shares_[t].next.store(count * t / threads, std::memory_order_relaxed);
      shares_[t].end = count * (t + 1) / threads;
    }
    gate_.fetch_or(kOpen, std::memory_order_release);
    announce();
    drain(0);
    // A worker that has not joined by now is not waited for.
    gate_.fetch_and(~kOpen, std::memory_order_acq_rel);
    for (int spins = 1; gate_.load(std::memory_order_acquire) != 0; ++spins) {
      relax();
      if (spins % 1024 != 0) continue;
      attempt(poll_cancellation);  // only this thread can hear of an interrupt
      std::this_thread::yield();
    }
    if (!failed_.load(std::memory_order_relaxed)) return nullptr;
    failed_ = false;
    return std::exchange(error_, nullptr);
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next{0};
    int64_t end = 0;
  };

  static constexpr uint32_t kOpen = 1U << 31;

  void announce() {
    job_.fetch_add(1);
    if (sleepers_.load() > 0) {
      futex_wake(job_, INT_MAX);
      std::this_thread::yield();  // lets a worker that woke on this core leave it
    }
  }

  template <class Work>
  void attempt(const Work& work) {
    try {
      work();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void drain(size_t self) {
    attempt([&] {
      // A job of one short task for each thread pays for no poll.
      bool is_first = true;
      for (size_t offset = 0; offset < shares_.size(); ++offset) {
        Share& share = shares_[(self + offset) % shares_.size()];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
          const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
          if (index >= share.end || failed_.load(std::memory_order_relaxed)) break;
          if (!std::exchange(is_first, false)) poll_cancellation();
          (*task_)(index);
        }
      }
    });
  }

  uint32_t await_job(uint32_t seen) {
    auto deadline = std::chrono::steady_clock::time_point::max();
    for (int spins = 1; job_.load(std::memory_order_acquire) == seen; ++spins) {
      relax();
      if (spins % 512 != 0) continue;
      const auto now = std::chrono::steady_clock::now();
      deadline = std::min(deadline, now + kSpinTime);
      if (now < deadline) {
        std::this_thread::yield();  // the caller may be waiting for this very core
        continue;
      }
      sleepers_.fetch_add(1);
      futex_wait(job_, seen);
      sleepers_.fetch_sub(1);
    }
    return job_.load(std::memory_order_acquire);
  }

  /// Schedulers that pack threads onto few cores may leave a worker on the caller's for a second.
  void leave_callers_cpu(std::chrono::steady_clock::time_point& not_before) const {
    const int cpu = current_cpu();
    if (cpu < 0 || cpu != caller_cpu_.load(std::memory_order_relaxed)) return;
    const auto now = std::chrono::steady_clock::now();
    if (now < not_before) return;
    not_before = now + kMoveInterval;
    leave_cpu(cpu);
  }

  void work(size_t self) {
    std::chrono::steady_clock::time_point next_move;
    std::fesetenv(FE_DFL_ENV);
    for (uint32_t seen = await_job(0); !stopping_; seen = await_job(seen)) {
      leave_callers_cpu(next_move);
      if ((gate_.fetch_add(1, std::memory_order_acquire) & kOpen) != 0) {
        const ScopedLimits lent(limits_);
        drain(self);
      }
      gate_.fetch_sub(1, std::memory_order_release);
    }
  }

  alignas(64) std::atomic<uint32_t> job_{0};
  /// kOpen while a job may be joined, plus the number of workers inside.
  std::atomic<uint32_t> gate_{0};
  std::atomic<uint32_t> sleepers_{0};
  std::atomic<int> caller_cpu_{-1};
  std::atomic<bool> stopping_{false};
  std::atomic<bool> failed_{false};
  const FunctionRef<void(int64_t)>* task_ = nullptr;
  ThreadLimits limits_;
  std::exception_ptr error_;
  alignas(64) std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  uint32_t born_in_ = process_generation();
};

ThreadPool::ThreadPool(int threads) : size_(std::max(threads, 1)) {}

ThreadPool::~ThreadPool() {
  // The threads of an inherited crew do not exist here, so it can never be joined.
  if (crew_ && crew_->inherited()) std::ignore = crew_.release();
}

ThreadPool& ThreadPool::serial() {
  static ThreadPool pool(1);
  return pool;
}

void ThreadPool::run_tasks(int64_t count, FunctionRef<void(int64_t)> task) {
  if (size_ > 1 && share(count, task)) return;
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) poll_cancellation();
    task(i);
  }
}

bool ThreadPool::share(int64_t count, FunctionRef<void(int64_t)> task) {
  const uint32_t self = process_generation();
  if (holder_.exchange(self, std::memory_order_acquire) == self) return false;
  std::exception_ptr error;
  try {
    if (!crew_ || crew_->inherited()) {
      std::ignore = crew_.release();
      crew_ = std::make_unique<Crew>(size_);
      crew_->start();
    }
    error = crew_->run(count, task);
  } catch (...) {
    error = std::current_exception();
  }
  holder_.store(0, std::memory_order_release);
  if (error) std::rethrow_exception(error);
  return true;
}

void ThreadPool::split(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task) {
  constexpr int64_t kRangesPerThread = 4;
  // A grain is some microseconds of work, unless one item is longer.
  constexpr int64_t kMostGrainsInRange = 16;
  constexpr int64_t kMostRanges = 1 << 20;  // lest the products below overflow
  if (size_ == 1 && count <= kMostGrainsInRange * grain) return task(0, count);
  const int64_t grains = count / std::max<int64_t>(grain, 1);
  const int64_t fewest = size_ == 1 ? 1 : std::min(grains, size_ * kRangesPerThread);
  int64_t ranges = std::clamp(ceil_div(grains, kMostGrainsInRange), fewest, kMostRanges);
  if (ranges > size_) ranges -= ranges % size_;
  for_each(ranges, [&](int64_t range) { task(count * range / ranges, count * (range + 1) / ranges); });
}

}  // namespace unbent
