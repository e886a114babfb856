#include "kernels/cpu/move/grid_sample.h"

#include <cmath>

#include "base/check.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/nest.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/move/grid_sample.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/move/taps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats cubic_weight(Floats d) {
  constexpr float kA = -0.75F;
  const Floats near = (d * splat(kA + 2) - splat(kA + 3)) * d * d + splat(1);
  const Floats far = (d - splat(1)) * (d - splat(2)) * (d - splat(2)) * splat(kA);
  return hn::IfThenElse(hn::Le(d, splat(1)), near, far);
}

/// Cells that reflect as these do, from 0 to the period.
HWY_NOINLINE Ints within_period(Floats cells, int64_t period) {
  HWY_ALIGN float lanes[kFloatLanes];
  store_floats(hn::IfThenZeroElse(hn::IsNaN(cells), cells), lanes);
  for (float& cell : lanes) {
    // The plain definition's cast saturates.
    const int64_t whole = cell >= 0x1p63F   ? INT64_MAX
                          : cell < -0x1p63F ? INT64_MIN
                                            : static_cast<int64_t>(cell);
    cell = std::bit_cast<float>(static_cast<int32_t>((whole % period + period) % period));
  }
  return hn::BitCast(IntTag(), load_floats(lanes));
}

template <int kTaps>
HWY_INLINE Taps<kTaps> axis_taps(const GridMode& mode, Floats coordinate, int64_t size) {
  const Floats shifted = coordinate + splat(1);
  const Floats position = mode.align_corners
                              ? shifted * splat(0.5F) * splat(static_cast<float>(size - 1))
                              : (shifted * splat(static_cast<float>(size)) - splat(1)) * splat(0.5F);
  const Floats whole = kTaps == 1 ? hn::Round(position) : hn::Floor(position);
  const int64_t period = std::max<int64_t>(2 * (mode.align_corners ? size - 1 : size), 1);
  const Ints first = mode.reflects ? within_period(whole, period) : cells_of(whole);
  Taps<kTaps> taps;
  HWY_UNROLL(4)
  for (int tap = 0; tap < kTaps; ++tap) {
    const int offset = tap - (kTaps - 1) / 2;
    const Floats distance = hn::Abs(splat(static_cast<float>(offset)) - (position - whole));
    taps.weights[tap] = kTaps == 1 ? splat(1) : kTaps == 2 ? splat(1) - distance : cubic_weight(distance);
    Ints cell = first + ints(offset);
    if (mode.reflects) {
      cell = hn::IfThenElse(hn::Lt(cell, ints(0)), cell + ints(period), cell);
      cell = hn::IfThenElse(hn::Lt(cell, ints(period)), cell, cell - ints(period));
      cell = hn::Min(cell, ints(mode.align_corners ? period : period - 1) - cell);
    }
    taps.pixels[tap] =
        mode.pads_with_zeros ? unless_outside(cell, size) : hn::Min(hn::Max(cell, ints(0)), ints(size - 1));
  }
  return taps;
}

/// The coordinates of `count` samples, with that of the first spatial axis first.
template <int kAxes>
HWY_INLINE void load_coordinates(const float* grid, int64_t count, Floats (&coordinates)[kAxes]) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kAxes == 2) {
    const Floats low = load_first(grid, std::min(2 * count, kFloatLanes));
    const Floats high =
        2 * count > kFloatLanes ? load_first(grid + kFloatLanes, 2 * count - kFloatLanes) : low;
    coordinates[0] = hn::ConcatOdd(FloatTag(), high, low);
    coordinates[1] = hn::ConcatEven(FloatTag(), high, low);
    return;
  }
#endif
  for (int axis = 0; axis < kAxes; ++axis) {
    HWY_ALIGN float lanes[kFloatLanes] = {};
    for (int64_t i = 0; i < count; ++i) lanes[i] = grid[(i + 1) * kAxes - 1 - axis];
    coordinates[axis] = load_floats(lanes);
  }
}

template <int kTaps, int kAxes>
HWY_FLATTEN void sample_with(const GridMode& mode, const Sampled& image, const int64_t* sizes,
                             const float* grid, int64_t samples, float* out) {
  for (int64_t first = 0; first < samples; first += kFloatLanes) {
    const int64_t count = std::min(kFloatLanes, samples - first);
    Floats coordinates[kAxes];
    load_coordinates(grid + first * kAxes, count, coordinates);
    const auto along = [&](int axis)
                           HWY_ATTR { return axis_taps<kTaps>(mode, coordinates[axis], sizes[axis]); };
    image.blend(cross_axes<kAxes>(sizes, along), count, {out + first * image.channels, image.channels});
  }
}

template <int kTaps>
auto sampler_for(size_t axes) {
  return axes == 1 ? sample_with<kTaps, 1> : axes == 2 ? sample_with<kTaps, 2> : sample_with<kTaps, 3>;
}

}  // namespace

/// Some samples of one image, whose spatial sizes and channels are `shape`.
void sample_image(const GridMode& mode, const float* image, Extents shape, const float* grid, int64_t samples,
                  const float* zeros, float* out) {
  const size_t axes = shape.size() - 1;
  const auto sample = mode.taps == 1   ? sampler_for<1>(axes)
                      : mode.taps == 2 ? sampler_for<2>(axes)
                                       : sampler_for<4>(axes);
  sample(mode, {{image, shape.back()}, count_of(shape.first(axes)), shape.back(), zeros}, shape.data(), grid,
         samples, out);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void expect_few_enough_pixels(int64_t pixels) {
  constexpr int64_t kMostPixels = (int64_t{1} << 30) - 1;
  if (pixels > kMostPixels) fail("an image to sample may have {} pixels, but has {}", kMostPixels, pixels);
}

void grid_sample(const GridMode& mode, const Strided& x, const Strided& grid, float* out, ThreadPool& pool) {
  const int64_t axes = x.rank() - 2;
  const int64_t channels = x.shape.back();
  const int64_t pixels = count_of(x.shape.subspan(1, axes));
  const int64_t samples = count_of(grid.shape.subspan(1, axes));
  if (grid.count() == 0 || channels == 0) return;
  expect_few_enough_pixels(pixels);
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
