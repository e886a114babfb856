#include "base/crew.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <exception>
#include <optional>

#include "base/cancellation.h"
#include "base/idle_fetch.h"
#include "base/platform/futex.h"
#include "base/platform/machine.h"
#include "base/thread_limits.h"

namespace unbent {
namespace {

/// Longer than the serial gaps inside a run, and than a caller's pause between two runs in a loop.
constexpr std::chrono::microseconds kSpinTime{500};
constexpr std::chrono::milliseconds kMoveInterval{2};
/// A caller wakes no more than this many sleepers, and each of those as many again.
constexpr int kWokenAtOnce = 4;

void relax() {
  if (fetch_while_idle()) return;
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

/// Starts a cache line on its way here, to be written, so that its trip overlaps another's.
void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" : : "r"(address));  // the builtin needs a flag for this
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace

/// A slot, and the job that it holds. Its tasks are dealt into contiguous shares, one for each thread.
///
/// The tasks of all the jobs of a slot are numbered in one series. So no share's cursor needs to be reset,
/// and a worker need not sign in: if it manages to take a number, the job that has that number is still on.
class alignas(kAlignment) Crew::Job {
 public:
  void make_room(int threads) { cursors_ = std::vector<Cursor>(threads); }

  void open(int64_t count, const ThreadPool::LaneTask& task) {
    prefetch_to_write(cursors_.data());
    task_ = task;
    limits_ = thread_limits();
    const uint64_t first = end_.load(std::memory_order_relaxed);
    first_.store(first, std::memory_order_relaxed);
    end_.store(first + count, std::memory_order_release);
  }

  /// The caller's part. It waits for tasks that are under way, and never for a worker to come.
  std::exception_ptr finish() {
    const Tasks tasks = current();
    uint64_t awaited = helped_before_ + tasks.count;
    const auto has_ended = [&] { return helped_.load(std::memory_order_acquire) == awaited; };
    bool is_first = true;
    for (int share = 0; share < tasks.shares && (share == 0 || !has_ended()); ++share)
      awaited -= drain(tasks, share, 0, is_first, [] { return true; });
    for (int spins = 1; !has_ended(); ++spins) {
      relax();
      if (spins % 1024 != 0) continue;
      attempt(poll_cancellation);  // only this thread can hear of an interrupt
      std::this_thread::yield();
    }
    helped_before_ = awaited;
    if (!failed_.load(std::memory_order_relaxed)) return nullptr;
    failed_ = false;
    return std::exchange(error_, nullptr);
  }

  /// A worker's part: its own share, then the next ones, for as long as it `stays`.
  template <class Stays>
  void help(int lane, const Stays& stays) {
    prefetch_to_write(&cursors_[lane]);
    const Tasks tasks = current();
    bool is_first = true;
    for (int offset = 0; offset < tasks.shares && stays(); ++offset) {
      const int64_t taken = drain(tasks, (lane + offset) % tasks.shares, lane, is_first, stays);
      if (taken > 0) helped_.fetch_add(taken, std::memory_order_release);
    }
  }

 private:
  struct Tasks {
    uint64_t first;
    int64_t count;
    int shares;
  };

  struct alignas(kAlignment) Cursor {
    std::atomic<uint64_t> next{0};
  };

  /// None, if the next job is just being opened.
  Tasks current() const {
    const uint64_t end = end_.load(std::memory_order_acquire);
    const uint64_t first = first_.load(std::memory_order_relaxed);
    const auto count = static_cast<int64_t>(end - first);
    return {first, count, static_cast<int>(std::clamp<int64_t>(count, 0, std::ssize(cursors_)))};
  }

  template <class Work>
  void attempt(const Work& work) {
    try {
      work();
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  /// Runs tasks of a share, or after a failure discards them, and returns how many.
  template <class Stays>
  int64_t drain(const Tasks& tasks, int share, int lane, bool& is_first, const Stays& stays) {
    const int64_t begin = tasks.count * share / tasks.shares;
    const int64_t end = tasks.count * (share + 1) / tasks.shares;
    std::atomic<uint64_t>& cursor = cursors_[share].next;
    std::optional<ScopedLimits> lent;
    int64_t taken = 0;
    for (uint64_t seen = cursor.load(std::memory_order_relaxed);;) {
      const int64_t index = std::max(static_cast<int64_t>(seen - tasks.first), begin);
      if (index >= end) return taken;
      const bool failed = failed_.load(std::memory_order_relaxed);
      const int64_t next = failed ? end : index + 1;
      if (!cursor.compare_exchange_weak(seen, tasks.first + next, std::memory_order_relaxed)) continue;
      seen = tasks.first + next;
      taken += next - index;
      if (failed) return taken;
      if (lane != 0 && !lent) lent.emplace(limits_);
      attempt([&] {
        // A job of one short task for each thread pays for no poll.
        if (!std::exchange(is_first, false)) poll_cancellation();
        (*task_)(index, lane);
      });
      if (!stays()) return taken;
    }
  }

  // Each group is written by different threads, or at different times.
  std::atomic<uint64_t> first_{0};
  std::atomic<uint64_t> end_{0};
  ThreadLimits limits_;
  std::optional<ThreadPool::LaneTask> task_;

  alignas(kAlignment) std::vector<Cursor> cursors_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;

  /// How many tasks workers have ended, in all the jobs of this slot.
  alignas(kAlignment) std::atomic<uint64_t> helped_{0};
  alignas(kAlignment) uint64_t helped_before_ = 0;
};

Crew::Crew(int size) : size_(size), jobs_(std::make_unique<Job[]>(kSlots)) {
  for (int slot = 0; slot < kSlots; ++slot) jobs_[slot].make_room(size);
}

Crew::~Crew() {
  stopping_ = true;
  for (std::atomic<uint32_t>& word : asleep_) {
    if (const uint32_t sleepers = word.exchange(0)) futex_wake_those(sleepers, word);
  }
  for (std::thread& worker : workers_) worker.join();
}

void Crew::start() {
  for (int self = 1; self < size_; ++self) workers_.emplace_back([this, self] { work(self); });
}

bool Crew::run(int64_t count, ThreadPool::LaneTask task) {
  const int wanted = static_cast<int>(std::min<int64_t>(count, size_)) - 1;
  const int slot = take_slot(wanted);
  if (slot == kSlots) return false;
  prefetch_to_write(&notice_);
  jobs_[slot].open(count, task);
  post();
  const std::exception_ptr error = jobs_[slot].finish();
  free_slot(slot, wanted);
  if (error) std::rethrow_exception(error);
  return true;
}

int Crew::take_slot(int wanted) {
  for (Notice before = taken_.load(std::memory_order_relaxed);;) {
    const int slot = std::countr_one(before.slots);
    if (slot == kSlots) return slot;
    const Notice after{before.slots | 1U << slot, static_cast<uint16_t>(before.wanted + wanted)};
    if (taken_.compare_exchange_weak(before, after)) return slot;
  }
}

void Crew::free_slot(int slot, int wanted) {
  for (Notice before = taken_.load(std::memory_order_relaxed);;) {
    const Notice after{before.slots & ~(1U << slot), static_cast<uint16_t>(before.wanted - wanted)};
    if (taken_.compare_exchange_weak(before, after)) return;
  }
}

void Crew::post() {
  const int cpu = current_cpu();
  if (cpu != caller_cpu_.load(std::memory_order_relaxed)) caller_cpu_.store(cpu, std::memory_order_relaxed);
  Notice last = notice_;
  Notice next{};
  do {
    next = taken_;
    next.serial = last.serial + 1;
  } while (!notice_.compare_exchange_weak(last, next));
  wake(next.wanted);
}

void Crew::wake(int wanted) {
  const int last = std::min(wanted, size_ - 1);
  for (int first = 0; first <= last; first += kWorkersInWord) {
    std::atomic<uint32_t>& word = asleep_[first / kWorkersInWord];
    const uint32_t needed = ~0U >> std::max(first + kWorkersInWord - 1 - last, 0);
    while (const uint32_t sleepers = word & needed) {
      uint32_t others = sleepers;
      for (int i = 0; i < kWokenAtOnce; ++i) others &= others - 1;
      const uint32_t chosen = sleepers & ~others;
      const uint32_t ours = word.fetch_and(~chosen) & chosen;
      if (ours == 0) continue;
      futex_wake_those(ours, word);
      return std::this_thread::yield();  // lets a worker that woke on this core leave it
    }
  }
}

void Crew::work(int self) {
  std::chrono::steady_clock::time_point next_move;
  std::fesetenv(FE_DFL_ENV);
  for (Notice seen = await_notice(self, {}); !stopping_; seen = await_notice(self, seen)) {
    wake(seen.wanted);
    leave_callers_cpu(next_move);
    help(self, seen);
  }
}

/// Workers spread evenly over the jobs, and go on to the others. Each new notice makes them spread again,
/// so a long job cannot keep them all from a later one.
void Crew::help(int self, Notice notice) {
  const auto is_current = [&] { return notice_.load(std::memory_order_relaxed) == notice; };
  uint32_t later = notice.slots;
  for (int skipped = self % std::popcount(later); skipped > 0; --skipped) later &= later - 1;
  for (uint32_t slots : {later, notice.slots & ~later}) {
    for (; slots != 0; slots &= slots - 1) jobs_[std::countr_zero(slots)].help(self, is_current);
  }
}

/// Notices that do not want this worker do not keep it awake.
Crew::Notice Crew::await_notice(int self, Notice seen) {
  constexpr auto kNever = std::chrono::steady_clock::time_point::max();
  auto deadline = kNever;
  for (int spins = 1;; ++spins) {
    __builtin_prefetch(jobs_.get());  // where a lone caller writes its job, just before its notice
    const Notice notice = notice_;
    if (notice.calls(self, seen) || stopping_.load(std::memory_order_relaxed)) return notice;
    relax();
    if (spins % 512 != 0) continue;
    const auto now = std::chrono::steady_clock::now();
    deadline = std::min(deadline, now + kSpinTime);
    if (now < deadline) {
      std::this_thread::yield();  // the caller may be waiting for this very core
    } else {
      sleep(self, notice);
      deadline = kNever;
    }
  }
}

void Crew::sleep(int self, Notice seen) {
  std::atomic<uint32_t>& word = asleep_[self / kWorkersInWord];
  const uint32_t bit = 1U << self % kWorkersInWord;
  word |= bit;
  // Whoever posted or stopped before the bit was set has not seen it.
  if (notice_.load().calls(self, seen) || stopping_) word &= ~bit;
  for (uint32_t value = word; (value & bit) != 0; value = word) futex_wait_as(bit, word, value);
}

/// Schedulers that pack threads onto few cores may leave a worker on the caller's for a second.
void Crew::leave_callers_cpu(std::chrono::steady_clock::time_point& not_before) const {
  const int cpu = current_cpu();
  if (cpu < 0 || cpu != caller_cpu_.load(std::memory_order_relaxed)) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < not_before) return;
  not_before = now + kMoveInterval;
  leave_cpu(cpu);
}

}  // namespace unbent
