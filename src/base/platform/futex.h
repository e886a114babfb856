#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <ctime>

// Unlike std::atomic's waits, these take a timeout and keep no state that a fork could leave stale.

namespace unbent {

/// Sleeps while `word` holds `value`, until a wake or the timeout. May return early.
inline void futex_wait(std::atomic<uint32_t>& word, uint32_t value, const timespec* timeout = nullptr) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, timeout, nullptr, 0);
}

inline void futex_wake(std::atomic<uint32_t>& word, int sleepers) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, sleepers, nullptr, nullptr, 0);
}

}  // namespace unbent
