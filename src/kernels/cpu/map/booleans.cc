#include "kernels/cpu/map/booleans.h"

#include <algorithm>

#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/nest.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map/booleans.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

bool are_plain(const uint8_t* first, const uint8_t* last) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<uint8_t> tag;
  constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<uint8_t>());
  auto seen = hn::Set(tag, 1);
  for (; last - first >= 2 * kLanes; first += 2 * kLanes)
    seen = hn::Or(seen, hn::Or(hn::LoadU(tag, first), hn::LoadU(tag, first + kLanes)));
  return hn::AllTrue(tag, hn::Eq(seen, hn::Set(tag, 1))) &&
         std::all_of(first, last, [](uint8_t byte) { return byte <= 1; });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

bool are_plain_booleans(std::span<const uint8_t> bytes, ThreadPool& pool) {
  std::atomic<bool> all = true;
  // Each thread reads the part that a kernel will give it.
  pool.for_ranges(std::ssize(bytes), 4 * kTaskBytes, [&](int64_t begin, int64_t end) {
    if (!UNBENT_DISPATCH(are_plain)(bytes.data() + begin, bytes.data() + end)) all = false;
  });
  return all;
}

}  // namespace unbent::kernels
#endif
