#include "base/idle_fetch.h"

#include <array>
#include <cstdint>
#include <memory>

#include "base/memory.h"
#include "base/platform/machine.h"

namespace unbent {
namespace {

/// Addresses are only ever prefetched, so it does not matter if they have been freed.
class Habits {
 public:
  void note(uintptr_t start, size_t bytes) {
    const bool was_foreseen = after(last_).start == start;
    entry_of(last_) = {last_, {start, bytes}};
    last_ = start;
    if (was_foreseen && ahead_ > bytes) {
      ahead_ -= bytes;
      return;
    }
    ahead_ = 0;
    fetching_ = {start, 0};
    done_ = 0;
  }

  bool fetch() {
    // Any more would hold up the load that the thread is waiting on.
    constexpr int kLinesAtOnce = 8;
    if (last_ == 0 || ahead_ >= most_ahead_) return false;
    if (done_ >= fetching_.bytes) {
      const Range next = after(fetching_.start);
      if (next.bytes == 0) return false;
      fetching_ = next;
      done_ = 0;
    }
    for (int i = 0; i < kLinesAtOnce; ++i, done_ += kAlignment, ahead_ += kAlignment) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(fetching_.start + done_), 0, 2);
    }
    return true;
  }

 private:
  static constexpr int kBits = 11;

  struct Range {
    uintptr_t start = 0;
    size_t bytes = 0;
  };

  struct Entry {
    uintptr_t before = 0;
    Range next;
  };

  Entry& entry_of(uintptr_t start) {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    return entries_[start * kGoldenRatio >> (64 - kBits)];
  }

  Range after(uintptr_t start) {
    const Entry& entry = entry_of(start);
    return entry.before == start ? entry.next : Range();
  }

  std::array<Entry, size_t{1} << kBits> entries_;
  uintptr_t last_ = 0;
  Range fetching_;
  size_t done_ = 0;
  /// What has been fetched and not yet read.
  size_t ahead_ = 0;
  size_t most_ahead_ = cache_sizes().level2 / 2;
};

thread_local std::unique_ptr<Habits> habits;

}  // namespace

void note_streaming(const void* start, size_t bytes) {
  if (!habits) habits = std::make_unique<Habits>();
  habits->note(reinterpret_cast<uintptr_t>(start), bytes);
}

void note_other_work() {
  if (habits) habits->note(0, 0);
}

bool fetch_while_idle() { return habits && habits->fetch(); }

}  // namespace unbent
