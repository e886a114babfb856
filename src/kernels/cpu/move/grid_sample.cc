#include "kernels/cpu/move/grid_sample.h"

#include <cmath>

#include "base/check.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/nest.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/move/grid_sample.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE Ints ints(int64_t value) { return hn::Set(IntTag(), static_cast<int32_t>(value)); }

/// What a vector of samples reads. A pixel outside the image is negative.
template <int kMost>
struct Taps {
  Ints pixels[kMost];
  Floats weights[kMost];
  int count;
};

HWY_INLINE Floats cubic_weight(Floats d) {
  constexpr float kA = -0.75F;
  const Floats near = (d * splat(kA + 2) - splat(kA + 3)) * d * d + splat(1);
  const Floats far = (d - splat(1)) * (d - splat(2)) * (d - splat(2)) * splat(kA);
  return hn::IfThenElse(hn::Le(d, splat(1)), near, far);
}

/// Cells that reflect as these do, from 0 to the period.
HWY_INLINE Floats within_period(Floats cells, int64_t period) {
  HWY_ALIGN float lanes[kFloatLanes];
  store_floats(cells, lanes);
  for (float& cell : lanes) {
    // The plain definition's cast saturates.
    const int64_t whole = cell >= 0x1p63F   ? INT64_MAX
                          : cell < -0x1p63F ? INT64_MIN
                                            : static_cast<int64_t>(cell);
    cell = std::bit_cast<float>(static_cast<int32_t>((whole % period + period) % period));
  }
  return load_floats(lanes);
}

HWY_INLINE Taps<4> axis_taps(const GridMode& mode, Floats coordinate, int64_t size) {
  const Floats shifted = coordinate + splat(1);
  const Floats position = mode.align_corners
                              ? shifted * splat(0.5F) * splat(static_cast<float>(size - 1))
                              : (shifted * splat(static_cast<float>(size)) - splat(1)) * splat(0.5F);
  const Floats whole = mode.taps == 1 ? hn::Round(position) : hn::Floor(position);
  const Floats known = hn::IfThenZeroElse(hn::IsNaN(whole), whole);
  const int64_t period = std::max<int64_t>(2 * (mode.align_corners ? size - 1 : size), 1);
  const Ints first =
      mode.reflects ? hn::BitCast(IntTag(), within_period(known, period))
                    : hn::ConvertTo(IntTag(), hn::Min(hn::Max(known, splat(-0x1.8p30F)), splat(0x1.8p30F)));
  Taps<4> taps;
  taps.count = mode.taps;
  for (int tap = 0; tap < mode.taps; ++tap) {
    const int offset = tap - (mode.taps - 1) / 2;
    const Floats distance = hn::Abs(splat(static_cast<float>(offset)) - (position - whole));
    taps.weights[tap] = mode.taps == 1   ? splat(1)
                        : mode.taps == 2 ? splat(1) - distance
                                         : cubic_weight(distance);
    Ints cell = first + ints(offset);
    if (mode.reflects) {
      cell = hn::IfThenElse(hn::Lt(cell, ints(0)), cell + ints(period), cell);
      cell = hn::IfThenElse(hn::Lt(cell, ints(period)), cell, cell - ints(period));
      cell = hn::Min(cell, ints(mode.align_corners ? period : period - 1) - cell);
    }
    taps.pixels[tap] = mode.pads_with_zeros ? hn::IfThenElse(hn::Lt(cell, ints(size)), cell, ints(-1))
                                            : hn::Min(hn::Max(cell, ints(0)), ints(size - 1));
  }
  return taps;
}

constexpr int kMostTaps = 4 * 4 * 4;

/// Each pair of a tap so far and one along the next axis.
HWY_INLINE void cross(Taps<kMostTaps>& taps, const Taps<4>& inner, int64_t size) {
  for (int outer = taps.count; outer-- > 0;) {
    const Ints pixel = taps.pixels[outer];
    const Floats weight = taps.weights[outer];
    for (int tap = 0; tap < inner.count; ++tap) {
      const Ints outside = hn::BroadcastSignBit(hn::Or(pixel, inner.pixels[tap]));
      taps.pixels[outer * inner.count + tap] = hn::Or(outside, pixel * ints(size) + inner.pixels[tap]);
      taps.weights[outer * inner.count + tap] = weight * inner.weights[tap];
    }
  }
  taps.count *= inner.count;
}

/// Lanes hold samples.
HWY_INLINE void blend_few_channels(const Taps<kMostTaps>& taps, const float* image, int64_t channels,
                                   int64_t count, float* out) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    Floats sum = splat(-0.0F);
    for (int tap = 0; tap < taps.count; ++tap) {
      const Ints pixel = taps.pixels[tap];
      const Floats value =
          hn::GatherIndex(FloatTag(), image + channel, hn::Max(pixel, ints(0)) * ints(channels));
      sum = hn::MulAdd(hn::IfThenZeroElse(hn::RebindMask(FloatTag(), hn::Lt(pixel, ints(0))), value),
                       taps.weights[tap], sum);
    }
    if (channels == 1) return store_first(sum, out, count);
    HWY_ALIGN float sums[kFloatLanes];
    store_floats(sum, sums);
    for (int64_t i = 0; i < count; ++i) out[i * channels + channel] = sums[i];
  }
}

/// Lanes hold channels.
HWY_INLINE void blend_pixels(const Taps<kMostTaps>& taps, const float* image, const float* zeros,
                             int64_t channels, int64_t count, float* out) {
  HWY_ALIGN int32_t pixels[kMostTaps][kFloatLanes];
  HWY_ALIGN float weights[kMostTaps][kFloatLanes];
  for (int tap = 0; tap < taps.count; ++tap) {
    hn::Store(taps.pixels[tap], IntTag(), pixels[tap]);
    store_floats(taps.weights[tap], weights[tap]);
  }
  for (int64_t i = 0; i < count; ++i, out += channels) {
    const float* rows[kMostTaps];
    for (int tap = 0; tap < taps.count; ++tap)
      rows[tap] = pixels[tap][i] < 0 ? zeros : image + pixels[tap][i] * channels;
    for_vectors(channels, [&](int64_t c, auto part) HWY_ATTR {
      Floats sum = splat(-0.0F);
      for (int tap = 0; tap < taps.count; ++tap)
        sum = hn::MulAdd(part.load(rows[tap] + c), splat(weights[tap][i]), sum);
      part.store(sum, out + c);
    });
  }
}

}  // namespace

/// Some samples of one image, whose spatial sizes and channels are `shape`.
HWY_FLATTEN void sample_image(const GridMode& mode, const float* image, Extents shape, const float* grid,
                              int64_t samples, const float* zeros, float* out) {
  const int64_t axes = std::ssize(shape) - 1;
  const int64_t channels = shape.back();
  const bool has_few_channels = channels <= 2 && count_of(shape) > 0;
  for (int64_t first = 0; first < samples; first += kFloatLanes) {
    const int64_t count = std::min(kFloatLanes, samples - first);
    HWY_ALIGN float coordinates[3][kFloatLanes] = {};
    for (int64_t axis = 0; axis < axes; ++axis) {
      for (int64_t i = 0; i < count; ++i) coordinates[axis][i] = grid[(first + i + 1) * axes - 1 - axis];
    }
    Taps<kMostTaps> taps;
    taps.pixels[0] = ints(0);
    taps.weights[0] = splat(1);
    taps.count = 1;
    for (int64_t axis = 0; axis < axes; ++axis)
      cross(taps, axis_taps(mode, load_floats(coordinates[axis]), shape[axis]), shape[axis]);
    has_few_channels ? blend_few_channels(taps, image, channels, count, out + first * channels)
                     : blend_pixels(taps, image, zeros, channels, count, out + first * channels);
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void grid_sample(const GridMode& mode, const Strided& x, const Strided& grid, float* out, ThreadPool& pool) {
  constexpr int64_t kMostPixels = (int64_t{1} << 30) - 1;
  const int64_t axes = x.rank() - 2;
  const int64_t channels = x.shape.back();
  const int64_t pixels = count_of(x.shape.subspan(1, axes));
  const int64_t samples = count_of(grid.shape.subspan(1, axes));
  if (grid.count() == 0 || channels == 0) return;
  if (pixels > kMostPixels) fail("an image to sample may have {} pixels, but has {}", kMostPixels, pixels);
  if (pixels == 0 && !mode.pads_with_zeros) fail("the image to sample has no pixels, and so no border");
  const std::vector<float> zeros(channels);
  Nest<1> images;
  images.push(x.shape[0], {1});
  pool.for_ranges(x.shape[0] * samples, grain_for((channels + 8) * mode.taps * 8),
                  [&](int64_t begin, int64_t end) {
                    images.visit_runs(begin, end, samples, [&](auto image, int64_t first, int64_t count) {
                      const int64_t sample = image[0] * samples + first;
                      UNBENT_DISPATCH(sample_image)(mode, x.as<float>() + image[0] * pixels * channels,
                                                    x.shape.subspan(1), grid.as<float>() + sample * axes,
                                                    count, zeros.data(), out + sample * channels);
                    });
                  });
}

}  // namespace unbent::kernels
#endif
