#include "base/platform/fork.h"

#include <pthread.h>

#include <mutex>

#include "base/cancellation.h"
#include "base/platform/futex.h"

namespace unbent {
namespace {

constinit std::atomic<uint32_t> generation{1};
constinit std::mutex brief_mutex;
// A recursive mutex knows its owner by a thread id, which differs in the child.
constinit thread_local int brief_depth = 0;

void lock_briefly() {
  if (brief_depth++ == 0) brief_mutex.lock();
}

void unlock_briefly() {
  if (--brief_depth == 0) brief_mutex.unlock();
}

[[maybe_unused]] const int kForkHandlers = pthread_atfork(lock_briefly, unlock_briefly, [] {
  ++generation;
  unlock_briefly();
});

}  // namespace

uint32_t process_generation() { return generation.load(std::memory_order_relaxed); }

BriefLock::BriefLock() { lock_briefly(); }

BriefLock::~BriefLock() { unlock_briefly(); }

void WorkMutex::lock() {
  constexpr timespec kBetweenPolls{.tv_sec = 0, .tv_nsec = 5'000'000};
  while (holder_.exchange(process_generation()) == process_generation()) {
    poll_cancellation();
    ++waiters_;
    futex_wait(holder_, process_generation(), &kBetweenPolls);
    --waiters_;
  }
}

void WorkMutex::unlock() {
  holder_ = 0;
  if (waiters_ > 0) futex_wake(holder_, 1);
}

}  // namespace unbent
