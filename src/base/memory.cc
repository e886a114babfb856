#include "base/memory.h"

#include <cstdlib>
#include <optional>
#include <vector>

#include "base/allowance.h"
#include "base/cancellation.h"
#include "base/check.h"
#include "base/platform/huge_pages.h"
#include "base/platform/machine.h"

namespace unbent {
namespace {

#if defined(__SANITIZE_ADDRESS__)
constexpr bool kExactSizes = true;  // so that the sanitizer sees every overrun
#else
constexpr bool kExactSizes = false;
#endif

std::shared_ptr<std::byte> allocate_uncounted(size_t bytes) {
  if (bytes >= kHugePage) {
    if (bytes > usable_memory()) {
      fail("out of memory: {} bytes are needed and this machine has {}", bytes, usable_memory());
    }
    if (!kExactSizes) return map_huge(bytes);
  }
  void* data = nullptr;
  if (posix_memalign(&data, kAlignment, bytes == 0 ? 1 : bytes) != 0) {
    fail("out of memory: could not allocate {} bytes", bytes);
  }
  return {static_cast<std::byte*>(data), std::free};
}

struct ScratchStack {
  struct Level {
    std::shared_ptr<std::byte> data;
    size_t bytes = 0;
    /// While a Scratch uses it.
    std::optional<MemoryCharge> charge;

    void free() {
      data.reset();
      bytes = 0;
    }
  };
  std::vector<Level> levels;
  size_t depth = 0;
};

thread_local ScratchStack scratch_stack;

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes) {
  // Whoever allocates much is about to work long, and is ready for an exception.
  constexpr size_t kMuch = size_t{16} << 10;
  if (bytes >= kMuch) poll_cancellation();
  if (!MemoryCharge::counts_tensors()) return allocate_uncounted(bytes);
  struct Counted {
    explicit Counted(size_t bytes) : charge(bytes), data(allocate_uncounted(bytes)) {}
    MemoryCharge charge;
    std::shared_ptr<std::byte> data;
  };
  const auto counted = std::make_shared<Counted>(bytes);
  return {counted, counted->data.get()};
}

Scratch::Scratch(size_t bytes) {
  // Threads would contend to count the little that each task takes.
  constexpr size_t kSmallestCounted = size_t{256} << 10;
  ScratchStack& stack = scratch_stack;
  if (stack.depth == stack.levels.size()) stack.levels.emplace_back();
  ScratchStack::Level& level = stack.levels[stack.depth];
  std::optional<MemoryCharge> charge;
  if (bytes >= kSmallestCounted) charge.emplace(bytes);
  if (level.bytes < bytes) {
    level.free();
    const size_t capacity = kExactSizes ? bytes : bytes + bytes / 4;
    level.data = allocate_uncounted(capacity);
    level.bytes = capacity;
  }
  if (charge) level.charge.emplace(std::move(*charge));
  data_ = level.data.get();
  ++stack.depth;
}

Scratch::~Scratch() {
  constexpr size_t kLargestKept = size_t{32} << 20;
  ScratchStack& stack = scratch_stack;
  ScratchStack::Level& level = stack.levels[--stack.depth];
  level.charge.reset();
  if (level.bytes > kLargestKept) level.free();
}

}  // namespace unbent
