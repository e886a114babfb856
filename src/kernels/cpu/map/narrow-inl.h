// Vectors of elements that are narrower than floats. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_MAP_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_MAP_NARROW_INL_H
#undef UNBENT_MAP_NARROW_INL_H
#else
#define UNBENT_MAP_NARROW_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// A vector of narrow elements, of which `part` tells how many may be touched.
template <class Tag, class Part>
HWY_INLINE auto load_narrow(Tag tag, Part part, const hn::TFromD<Tag>* from) {
  if (part.count == kFloatLanes) return hn::LoadU(tag, from);
  hn::TFromD<Tag> lanes[kFloatLanes] = {};
  std::copy_n(from, part.count, lanes);
  return hn::LoadU(tag, lanes);
}

template <class Tag, class Part>
HWY_INLINE void store_narrow(hn::Vec<Tag> v, Tag tag, Part part, hn::TFromD<Tag>* to) {
  if (part.count == kFloatLanes) return hn::StoreU(v, tag, to);
  hn::TFromD<Tag> lanes[kFloatLanes];
  hn::StoreU(v, tag, lanes);
  std::copy_n(lanes, part.count, to);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
