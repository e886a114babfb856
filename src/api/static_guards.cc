// The compiler calls these around the initialiser of each local static (Itanium C++ ABI, 3.3.3). With
// the standard library's, the child of a fork waits for ever for one that another thread had begun.
// With these it runs the initialiser itself. exports.map keeps them from the host program.

#include <cxxabi.h>

#include <atomic>
#include <bit>
#include <thread>

#include "base/platform/fork.h"

namespace {

static_assert(sizeof(__cxxabiv1::__guard) == 8 && std::endian::native == std::endian::little);

/// The compiler's own code tests this byte first.
std::atomic_ref<uint8_t> done(__cxxabiv1::__guard* guard) {
  return std::atomic_ref(*reinterpret_cast<uint8_t*>(guard));
}

/// The generation of the process in which a thread is initialising, or 0.
std::atomic_ref<uint32_t> holder(__cxxabiv1::__guard* guard) {
  return std::atomic_ref(reinterpret_cast<uint32_t*>(guard)[1]);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
namespace __cxxabiv1 {

extern "C" int __cxa_guard_acquire(__guard* guard) {
  const uint32_t self = unbent::process_generation();
  while (holder(guard).exchange(self) == self) std::this_thread::yield();
  if (done(guard) == 0) return 1;
  holder(guard) = 0;
  return 0;
}

extern "C" void __cxa_guard_release(__guard* guard) noexcept {
  done(guard) = 1;
  holder(guard) = 0;
}

extern "C" void __cxa_guard_abort(__guard* guard) noexcept { holder(guard) = 0; }

}  // namespace __cxxabiv1
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
