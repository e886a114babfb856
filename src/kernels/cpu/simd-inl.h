// Float vectors of the current target. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_SIMD_INL_H
#undef UNBENT_SIMD_INL_H
#else
#define UNBENT_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>

/// An array of vectors stays in registers only if every loop over it is unrolled.
#define UNBENT_UNROLLED _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;

/// Every target that we compile has vectors of a fixed width.
inline constexpr int64_t kFloatLanes = hn::MaxLanes(FloatTag());
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

HWY_INLINE Floats splat(float value) { return hn::Set(FloatTag(), value); }
HWY_INLINE Floats load_floats(const float* from) { return hn::LoadU(FloatTag(), from); }
HWY_INLINE void store_floats(Floats v, float* to) { hn::StoreU(v, FloatTag(), to); }
HWY_INLINE float sum_of_lanes(Floats v) { return hn::GetLane(hn::SumOfLanes(FloatTag(), v)); }

/// Reads only `count` floats, from 0 to kFloatLanes; the other lanes are zero.
HWY_INLINE Floats load_first(const float* from, int64_t count) {
#if HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(FloatTag(), count), FloatTag(), from);
#else
  float lanes[kFloatLanes] = {};
  for (int64_t i = 0; i < kFloatLanes; ++i) lanes[i] = i < count ? from[i] : 0.0F;
  return load_floats(lanes);
#endif
}

/// Writes the first `count` lanes, fewer than all, by halves.
template <class Tag>
HWY_INLINE void store_halves(hn::Vec<Tag> v, Tag /*tag*/, float* to, int64_t count) {
  if constexpr (hn::MaxLanes(Tag()) > 1) {
    const hn::Half<Tag> half;
    constexpr int64_t kHalf = hn::MaxLanes(hn::Half<Tag>());
    auto rest = hn::LowerHalf(v);
    if ((count & kHalf) != 0) {
      hn::StoreU(rest, half, to);
      to += kHalf;
      rest = UpperHalf(half, v);
    }
    store_halves(rest, half, to, count);
  }
}

/// Writes only `count` floats, from 0 to kFloatLanes.
HWY_INLINE void store_first(Floats v, float* to, int64_t count) {
#if HWY_TARGET <= HWY_AVX3
  hn::BlendedStore(v, hn::FirstN(FloatTag(), count), FloatTag(), to);
#else
  // AVX2's masked store is microcoded on AMD processors.
  count == kFloatLanes ? store_floats(v, to) : store_halves(v, FloatTag(), to, count);
#endif
}

/// Max and min that keep a NaN in `x`; Highway's own differ between targets.
HWY_INLINE Floats at_least(Floats x, Floats low) {
#if HWY_TARGET <= HWY_AVX2
  return hn::Max(low, x);
#else
  return hn::IfThenElse(hn::Lt(x, low), low, x);
#endif
}

HWY_INLINE Floats at_most(Floats x, Floats high) {
#if HWY_TARGET <= HWY_AVX2
  return hn::Min(high, x);
#else
  return hn::IfThenElse(hn::Gt(x, high), high, x);
#endif
}

/// How the body of `for_vectors` reaches memory: a whole vector, or the lanes that are left.
struct WholeVector {
  HWY_INLINE Floats load(const float* from) const { return load_floats(from); }
  HWY_INLINE void store(Floats v, float* to) const { store_floats(v, to); }
  /// `v`, with `padding` in the lanes past the end.
  HWY_INLINE Floats padded(Floats v, float /*padding*/) const { return v; }
  static constexpr int64_t count = kFloatLanes;
};

struct PartVector {
  HWY_INLINE Floats load(const float* from) const { return load_first(from, count); }
  HWY_INLINE void store(Floats v, float* to) const { store_first(v, to, count); }
  HWY_INLINE Floats padded(Floats v, float padding) const {
    return hn::IfThenElse(hn::FirstN(FloatTag(), count), v, splat(padding));
  }
  int64_t count;
};

/// Calls body(i, part) for the vectors that cover `count` floats. A lambda must be marked HWY_ATTR.
template <class Body>
HWY_INLINE HWY_FLATTEN void for_vectors(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kFloatLanes <= count; i += kFloatLanes) body(i, WholeVector());
  if constexpr (kFloatLanes > 1) {
    if (i < count) body(i, PartVector{count - i});
  }
}

/// out[i] = function(in[i]); `out` may be `in`.
template <class Function>
HWY_INLINE void transform_floats(const float* in, float* out, int64_t count, Function function) {
  for_vectors(count,
              [=](int64_t i, auto part) HWY_ATTR { part.store(function(part.load(in + i)), out + i); });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
