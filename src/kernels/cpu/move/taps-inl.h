// Interpolation, with a sample in each lane. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_TAPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_TAPS_INL_H
#undef UNBENT_TAPS_INL_H
#else
#define UNBENT_TAPS_INL_H
#endif

#include "kernels/cpu/product/matrix.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

HWY_INLINE Ints ints(int64_t value) { return hn::Set(IntTag(), static_cast<int32_t>(value)); }

/// What a vector of samples reads. A pixel outside the image is negative.
template <int kCount>
struct Taps {
  Ints pixels[kCount];
  Floats weights[kCount];
};

/// Whole numbers as cells. NaN gives 0, and one far outside any image stays so.
HWY_INLINE Ints cells_of(Floats whole) {
  const Floats known = hn::IfThenZeroElse(hn::IsNaN(whole), whole);
  return hn::ConvertTo(IntTag(), hn::Min(hn::Max(known, splat(-0x1.8p30F)), splat(0x1.8p30F)));
}

HWY_INLINE Ints unless_outside(Ints cell, int64_t size) {
  return hn::IfThenElse(hn::Lt(cell, ints(size)), cell, ints(-1));
}

/// Each pair of a tap so far and one along the next axis.
template <int kOuter, int kInner>
HWY_INLINE Taps<kOuter * kInner> cross(const Taps<kOuter>& outer, const Taps<kInner>& inner, int64_t size) {
  Taps<kOuter * kInner> taps;
  HWY_UNROLL(4)
  for (int i = 0; i < kOuter; ++i) {
    HWY_UNROLL(4)
    for (int j = 0; j < kInner; ++j) {
      const Ints outside = hn::BroadcastSignBit(hn::Or(outer.pixels[i], inner.pixels[j]));
      taps.pixels[i * kInner + j] = hn::Or(outside, outer.pixels[i] * ints(size) + inner.pixels[j]);
      taps.weights[i * kInner + j] = outer.weights[i] * inner.weights[j];
    }
  }
  return taps;
}

/// Crosses along(axis) for the first `kAxes` of `sizes`.
template <int kAxes, class Along>
HWY_INLINE auto cross_axes(const int64_t* sizes, Along along) {
  if constexpr (kAxes == 1) {
    return along(0);
  } else {
    return cross(cross_axes<kAxes - 1>(sizes, along), along(kAxes - 1), sizes[kAxes - 1]);
  }
}

/// Lanes hold samples.
template <int kCount>
HWY_INLINE void blend_few_channels(const Taps<kCount>& taps, Rows image, int64_t channels, int64_t count,
                                   OutputRows out) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    Floats sum = splat(-0.0F);
    HWY_UNROLL(4)
    for (int tap = 0; tap < kCount; ++tap) {
      const Ints pixel = taps.pixels[tap];
      const Floats value =
          hn::GatherIndex(FloatTag(), image.data + channel, hn::Max(pixel, ints(0)) * ints(image.stride));
      sum = hn::MulAdd(hn::IfThenZeroElse(hn::RebindMask(FloatTag(), hn::Lt(pixel, ints(0))), value),
                       taps.weights[tap], sum);
    }
    if (out.stride == 1) return store_first(sum, out.data, count);
    HWY_ALIGN float sums[kFloatLanes];
    store_floats(sum, sums);
    for (int64_t i = 0; i < count; ++i) out.row(i)[channel] = sums[i];
  }
}

/// Lanes hold channels.
template <int kCount>
HWY_INLINE void blend_pixels(const Taps<kCount>& taps, Rows image, const float* zeros, int64_t channels,
                             int64_t count, OutputRows out) {
  HWY_ALIGN int32_t pixels[kCount][kFloatLanes];
  HWY_ALIGN float weights[kCount][kFloatLanes];
  HWY_UNROLL(4)
  for (int tap = 0; tap < kCount; ++tap) {
    hn::Store(taps.pixels[tap], IntTag(), pixels[tap]);
    store_floats(taps.weights[tap], weights[tap]);
  }
  for (int64_t i = 0; i < count; ++i) {
    const float* rows[kCount];
    HWY_UNROLL(4)
    for (int tap = 0; tap < kCount; ++tap) rows[tap] = pixels[tap][i] < 0 ? zeros : image.row(pixels[tap][i]);
    for_vectors(channels, [&](int64_t c, auto part) HWY_ATTR {
      Floats sum = splat(-0.0F);
      HWY_UNROLL(4)
      for (int tap = 0; tap < kCount; ++tap)
        sum = hn::MulAdd(part.load(rows[tap] + c), splat(weights[tap][i]), sum);
      part.store(sum, out.row(i) + c);
    });
  }
}

/// Some channels of an image of under 2^30 pixels, and as many zeros for the pixels around it.
struct Sampled {
  Rows pixels;
  int64_t pixel_count;
  int64_t channels;
  const float* zeros;

  /// Writes a row of `out` for each of the first `count` lanes.
  template <int kCount>
  HWY_INLINE void blend(const Taps<kCount>& taps, int64_t count, OutputRows out) const {
    // A gather's indices have 32 bits.
    channels <= 2 && pixel_count > 0 && pixel_count* pixels.stride <= INT32_MAX
        ? blend_few_channels(taps, pixels, channels, count, out)
        : blend_pixels(taps, pixels, zeros, channels, count, out);
  }
};

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
