#include "runtime/memory_plan.h"

#include <algorithm>

#include "base/memory.h"

namespace unbent {

MemoryPlan plan_memory(std::span<const Program::Reservation> reservations, std::span<const size_t> sizes) {
  struct Taken {
    size_t begin;
    size_t end;
    int last;
  };
  constexpr size_t kLargestArena = size_t{1} << 60;
  MemoryPlan plan;
  std::vector<Taken> taken;
  // The lowest gap that fits: it is the likeliest to be still in cache.
  for (size_t i = 0; i < reservations.size(); ++i) {
    std::erase_if(taken, [&](const Taken& other) { return other.last < reservations[i].first; });
    // The spare line keeps tensors of one round size off the same cache sets.
    const size_t size = (sizes[i] / kAlignment + 2) * kAlignment;
    size_t begin = 0;
    auto next = taken.begin();
    for (; next != taken.end() && next->begin - begin < size; ++next) begin = next->end;
    taken.insert(next, {begin, begin + size, reservations[i].last});
    plan.offsets.push_back(begin);
    plan.bytes = std::max(plan.bytes, begin + size);
    if (plan.bytes > kLargestArena)
      fail("out of memory: the tensors of this run take over {} bytes", kLargestArena);
  }
  return plan;
}

}  // namespace unbent
