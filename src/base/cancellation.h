#pragma once

#include <algorithm>
#include <cstdint>

namespace unbent {

/// Throws if the run or load that this thread is doing, or helping with as a worker of a pool, should
/// stop. What it throws is no std::exception, so handlers of errors let it by; the API's caller sees
/// Cancelled. Takes a few nanoseconds. Work that lasts over some 20 ms must call it, at places where an
/// exception leaves nothing half-built.
void poll_cancellation();

/// Polls a loop whose steps are too short to poll each.
class WorkMeter {
 public:
  /// Counts `elements` as read or written.
  void add(int64_t elements = 1) {
    left_ -= elements;
    if (left_ > 0) return;
    left_ = kBetweenPolls;
    poll_cancellation();
  }

 private:
  static constexpr int64_t kBetweenPolls = 1 << 14;
  int64_t left_ = kBetweenPolls;
};

/// Calls step(i) from `begin` to `end`, in a loop as tight as a plain one. For steps of under 1 us.
template <class Step>
[[gnu::always_inline]] inline void for_each_polled(int64_t begin, int64_t end, const Step& step) {
  constexpr int64_t kBetweenPolls = 1 << 14;
  for (int64_t i = begin; i < end;) {
    if (i > begin) poll_cancellation();
    for (const int64_t stop = std::min(end, i + kBetweenPolls); i < stop; ++i) step(i);
  }
}

}  // namespace unbent
