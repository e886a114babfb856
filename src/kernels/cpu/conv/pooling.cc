#include "kernels/cpu/conv/pooling.h"

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/pooling.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// The cells of one window: in each of `rows`, `count` pixels from `offset` on.
struct Cells {
  std::span<const float* const> rows;
  int64_t offset;
  int64_t step;
  int64_t count;
  float divisor;
};

template <bool kMax, int kVectors, class Load, class Store>
HWY_INLINE void pool_vectors(const Cells& cells, int64_t channel, Load load, Store store) {
  Floats results[kVectors];
  UNBENT_UNROLLED for (Floats& result : results) result = splat(kMax ? -kInfinity : 0);
  for (const float* row : cells.rows) {
    for (int64_t i = 0; i < cells.count; ++i) {
      const float* pixel = row + cells.offset + i * cells.step + channel;
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const Floats value = load(pixel + v * kFloatLanes);
        results[v] = kMax ? hn::IfThenElse(hn::Eq(value, value), at_least(results[v], value), value)
                          : results[v] + value;
      }
    }
  }
  UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) {
    store(kMax ? results[v] : results[v] / splat(cells.divisor), channel + v * kFloatLanes);
  }
}

template <bool kMax>
void pool_pixel(const Cells& cells, int64_t channels, float* out) {
  constexpr int kVectors = 4;
  int64_t channel = 0;
  for (; channel + kVectors * kFloatLanes <= channels; channel += kVectors * kFloatLanes) {
    pool_vectors<kMax, kVectors>(
        cells, channel, [](const float* from) HWY_ATTR { return load_floats(from); },
        [=](Floats value, int64_t at) HWY_ATTR { store_floats(value, out + at); });
  }
  for (; channel < channels; channel += kFloatLanes) {
    const int64_t lanes = std::min(kFloatLanes, channels - channel);
    pool_vectors<kMax, 1>(
        cells, channel, [=](const float* from) HWY_ATTR { return load_first(from, lanes); },
        [=](Floats value, int64_t at) HWY_ATTR {
          lanes == kFloatLanes ? store_floats(value, out + at) : store_first(value, out + at, lanes);
        });
  }
}

/// Halves a large window, since a long sum loses each new term's low bits.
void average_pixel(const Cells& cells, int64_t channels, float* out) {
  constexpr int64_t kMostTerms = 256;
  if (std::ssize(cells.rows) * cells.count <= kMostTerms) return pool_pixel<false>(cells, channels, out);
  poll_cancellation();
  Cells first = cells;
  first.divisor = 1;
  Cells second = first;
  if (cells.rows.size() > 1) {
    first.rows = cells.rows.first(cells.rows.size() / 2);
    second.rows = cells.rows.subspan(first.rows.size());
  } else {
    first.count /= 2;
    second.count -= first.count;
    second.offset += first.count * cells.step;
  }
  const Scratch other(channels * sizeof(float));
  average_pixel(first, channels, out);
  average_pixel(second, channels, other.as<float>());
  for_vectors(channels, [&](int64_t c, auto part) HWY_ATTR {
    part.store((part.load(out + c) + part.load(other.as<float>() + c)) / splat(cells.divisor), out + c);
  });
}

float counted_taps(Pooling kind, const WindowAxis& axis, int64_t index) {
  const Interval padded = steps_within(index * axis.stride, axis.dilation, axis.size,
                                       axis.pad_before + axis.input + axis.pad_after);
  return static_cast<float>((kind == Pooling::AverageWithPads ? padded : axis.taps_inside(index)).size());
}

}  // namespace

void pool_pixels(Pooling kind, const float* images, int64_t channels, const Geometry& geometry, float* out,
                 Interval pixels) {
  const WindowAxis& x = geometry.x;
  const Scratch table(std::min(geometry.z.size, geometry.z.input) *
                      std::min(geometry.y.size, geometry.y.input) * sizeof(float*));
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const Line line = geometry.line(pixel / x.output);
    const float** last = table.as<const float*>();
    geometry.for_each_input_row(line,
                                [&](int64_t /*tap*/, int64_t first) { *last++ = images + first * channels; });
    const float rows = counted_taps(kind, geometry.z, line.z) * counted_taps(kind, geometry.y, line.y);
    for (int64_t index = pixel % x.output; index < x.output && pixel < pixels.end; ++index, ++pixel) {
      const Interval taps = x.taps_inside(index);
      const Cells cells{{table.as<const float*>(), last},
                        x.position(index, taps.begin) * channels,
                        x.dilation * channels,
                        taps.size(),
                        rows * counted_taps(kind, x, index)};
      (kind == Pooling::Max ? pool_pixel<true> : average_pixel)(cells, channels, out + pixel * channels);
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void pool_windows(Pooling kind, const float* images, int64_t channels, const Geometry& geometry, float* out,
                  ThreadPool& pool) {
  constexpr int64_t kCellsPerTask = 1 << 15;
  if (channels == 0) return;
  const int64_t grain = kCellsPerTask / channels / geometry.z.size / geometry.y.size / geometry.x.size + 1;
  pool.for_ranges(geometry.pixels(), grain, [&](int64_t begin, int64_t end) {
    UNBENT_DISPATCH(pool_pixels)(kind, images, channels, geometry, out, {begin, end});
  });
}

}  // namespace unbent::kernels
#endif
