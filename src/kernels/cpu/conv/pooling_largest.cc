#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/conv/pooling.h"

namespace unbent::kernels {
namespace {

template <class T>
struct Largest {
  T value = identity<Combine::Max, T>();
  int64_t pixel = -1;
};

/// Of the pixels from `first` on in each row, which are `step` apart.
template <class T>
[[gnu::always_inline]] inline Largest<T> first_largest(const T* image, int64_t channels,
                                                       std::span<const int64_t> rows, int64_t first,
                                                       int64_t step, int64_t count) {
  Largest<T> best;
  if (rows.empty() || count == 0) return best;
  best.pixel = rows[0] + first;
  for (const int64_t row : rows) {
    for (int64_t i = 0, pixel = row + first; i < count; ++i, pixel += step) {
      const T value = image[pixel * channels];
      if (is_nan(value)) [[unlikely]]
        return {value, pixel};
      // With no branch, which would be a guess.
      best.pixel += (pixel - best.pixel) & -static_cast<int64_t>(value > best.value);
      best.value = value > best.value ? value : best.value;
    }
  }
  return best;
}

template <class T>
void pool_lines(const T* images, int64_t channels, const Geometry& geometry, Interval lines, T* out,
                int64_t* places) {
  const WindowAxis x = geometry.x;
  const int64_t elements = geometry.z.input * geometry.y.input * x.input * channels;
  const Scratch table(most_rows(geometry) * sizeof(int64_t));
  const Interval unclipped{x.outputs_inside(0).begin, x.outputs_inside(x.size - 1).end};
  WorkMeter meter;
  for (int64_t index = lines.begin; index < lines.end; ++index) {
    const Line line = geometry.line(index);
    auto* last = table.as<int64_t>();
    geometry.for_each_input_row({0, line.z, line.y},
                                [&](int64_t /*tap*/, int64_t first) { *last++ = first; });
    const std::span<const int64_t> rows(table.as<int64_t>(), last);
    const T* image = images + line.image * elements;
    int64_t at = index * x.output * channels;
    for (int64_t i = 0; i < x.output; ++i) {
      const Interval taps =
          i >= unclipped.begin && i < unclipped.end ? Interval{0, x.size} : x.taps_inside(i);
      meter.add(1 + std::ssize(rows) * taps.size() * channels);
      for (int64_t c = 0; c < channels; ++c, ++at) {
        const Largest<T> best =
            first_largest(image + c, channels, rows, x.position(i, taps.begin), x.dilation, taps.size());
        out[at] = best.value;
        if (places != nullptr) places[at] = best.pixel;
      }
    }
  }
}

}  // namespace

template <class T>
void find_largest(const T* images, int64_t channels, const Geometry& geometry, T* out, int64_t* places,
                  ThreadPool& pool) {
  constexpr int64_t kCellsPerTask = 1 << 12;
  if (channels == 0 || geometry.pixels() == 0) return;
  const int64_t grain = kCellsPerTask / channels / geometry.x.output / geometry.taps() + 1;
  pool.for_ranges(geometry.lines(), grain, [&](int64_t begin, int64_t end) {
    pool_lines(images, channels, geometry, {begin, end}, out, places);
  });
}

template void find_largest(const float*, int64_t, const Geometry&, float*, int64_t*, ThreadPool&);
template void find_largest(const double*, int64_t, const Geometry&, double*, int64_t*, ThreadPool&);
template void find_largest(const uint8_t*, int64_t, const Geometry&, uint8_t*, int64_t*, ThreadPool&);
template void find_largest(const int8_t*, int64_t, const Geometry&, int8_t*, int64_t*, ThreadPool&);

}  // namespace unbent::kernels
