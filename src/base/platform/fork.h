#pragma once

// A fork copies one thread, so in the child nobody would release a std::mutex that another thread held,
// or finish what it was changing. The library therefore locks with these two alone.

#include <atomic>
#include <cstdint>

namespace unbent {

/// 1 at first, and one more in the child of each fork.
uint32_t process_generation();

/// Holds the one lock of the process for shared containers. A fork waits for it, so the child finds
/// them whole. Hold it briefly, and never poll under it. It may be nested.
class BriefLock {
 public:
  BriefLock();
  ~BriefLock();
  BriefLock(const BriefLock&) = delete;
  BriefLock& operator=(const BriefLock&) = delete;
};

/// For long work that one thread does while others wait. They can be cancelled as they wait, and the
/// child of a fork finds it unlocked. So the holder must publish its result under a BriefLock.
class WorkMutex {
 public:
  void lock();
  void unlock();

 private:
  /// The generation of the process in which it is held, or 0.
  std::atomic<uint32_t> holder_{0};
  std::atomic<uint32_t> waiters_{0};
};

}  // namespace unbent
