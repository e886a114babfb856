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

/// The same for sleepers that are told apart by a bit each.
inline void futex_wait_as(uint32_t bit, std::atomic<uint32_t>& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, value, nullptr, nullptr, bit);
}

inline void futex_wake_those(uint32_t bits, std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_BITSET_PRIVATE, INT32_MAX, nullptr, nullptr, bits);
}

}  // namespace unbent
