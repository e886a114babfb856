#include "kernels/cpu/conv/pooling.h"

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/product/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/pooling.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/conv/joins-inl.h"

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
        results[v] = join<kMax>(results[v], load(pixel + v * kFloatLanes));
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

HWY_INLINE float counted_taps(Pooling kind, const WindowAxis& axis, int64_t index) {
  if (kind != Pooling::AverageWithPads) return static_cast<float>(axis.taps_inside(index).size());
  const int64_t padded = axis.pad_before + axis.input + axis.pad_after;
  return static_cast<float>(steps_within(index * axis.stride, axis.dilation, axis.size, padded).size());
}

/// Pools a line in two steps, along whole rows of floats: over its input rows, and then along x at every
/// place, of which those at a stride are kept. That fills vectors however few the channels, and shares the
/// first step between windows that overlap.
template <bool kMax>
class LinePooler {
 public:
  /// The lines that it holds between the steps. A load stalls on stores that were only just made.
  static constexpr int64_t kSlots = 2;

  LinePooler(Pooling kind, int64_t channels, const WindowAxis& x, Interval outputs)
      : channels_(channels),
        x_(x),
        count_(outputs.size()),
        start_(x.position(outputs.begin, 0)),
        places_((count_ - 1) * x.stride + 1),
        width_(places_ + (x.size - 1) * x.dilation),
        inside_(steps_within(start_, 1, width_, x.input)),
        slot_floats_(round_up(width_ * channels, kFloatLanes) + 2 * kFloatLanes),
        memory_((kSlots * slot_floats_ + (count_ + places_) * channels) * sizeof(float)) {
    for (int64_t i = 0; i < count_ && !kMax; ++i)
      std::fill_n(divisors() + i * channels, channels, counted_taps(kind, x, outputs.begin + i));
    for (int64_t slot = 0; slot < kSlots; ++slot) fill_padding(line(slot));
  }

  HWY_INLINE void join_rows(std::span<const float* const> rows, int64_t slot) const {
    const int64_t first = (start_ + inside_.begin) * channels_;
    float* inside = line(slot) + inside_.begin * channels_;
    if (rows.empty()) std::fill_n(inside, inside_.size() * channels_, kNeutral);
    for_vectors(rows.empty() ? 0 : inside_.size() * channels_, [=](int64_t i, auto part) HWY_ATTR {
      Floats result = part.load(rows[0] + first + i);
      for (const float* row : rows.subspan(1)) result = join<kMax>(result, part.load(row + first + i));
      part.store(result, inside + i);
    });
  }

  HWY_INLINE void join_columns(int64_t slot, float counted_rows, float* out) const {
    float* joined = line(slot);
    const auto finish = [&](auto produce) HWY_ATTR {
      for_vectors(count_ * channels_, [=, divisors = divisors()](int64_t i, auto part) HWY_ATTR {
        const Floats result = produce(i, part);
        part.store(kMax ? result : result / (part.load(divisors + i) * splat(counted_rows)), out + i);
      });
    };
    const auto window = [=, size = x_.size, step = x_.dilation * channels_](int64_t i) HWY_ATTR {
      Floats result = load_floats(joined + i);
      for (int64_t tap = 1; tap < size; ++tap)
        result = join<kMax>(result, load_floats(joined + i + tap * step));
      return result;
    };
    const bool is_wide = x_.size > kWidestPlainWindow;
    if (!is_wide && x_.stride == 1)
      return finish([=](int64_t i, auto /*part*/) HWY_ATTR { return window(i); });
#if HWY_TARGET != HWY_SCALAR
    if (!is_wide && x_.stride == 2 && channels_ == 1) {
      return finish([=](int64_t i, auto /*part*/) HWY_ATTR {
        return hn::ConcatEven(FloatTag(), window(2 * i + kFloatLanes), window(2 * i));
      });
    }
#endif
    float* pooled = x_.stride == 1 ? out : divisors() + count_ * channels_;
    if (is_wide) {
      join_by_doubling(joined, pooled);
    } else {
      for_vectors(places_ * channels_,
                  [=](int64_t i, auto part) HWY_ATTR { part.store(window(i), pooled + i); });
    }
    const int64_t pixel = channels_ * int64_t{sizeof(float)};
    if (x_.stride > 1)
      copy_runs({reinterpret_cast<std::byte*>(pooled), x_.stride * pixel}, count_, pixel,
                {reinterpret_cast<std::byte*>(out), pixel});
    if (!kMax) finish([=](int64_t i, auto part) HWY_ATTR { return part.load(out + i); });
  }

 private:
  static constexpr int64_t kWidestPlainWindow = 8;
  static constexpr float kNeutral = kMax ? -kInfinity : 0;

  float* line(int64_t slot) const { return memory_.as<float>() + slot * slot_floats_; }
  float* divisors() const { return line(kSlots); }

  void fill_padding(float* joined) const {
    std::fill_n(joined, inside_.begin * channels_, kNeutral);
    std::fill(joined + inside_.end * channels_, joined + slot_floats_, kNeutral);
  }

  /// Each pass leaves at every place of `joined` a window of twice as many taps. The bits of the size say
  /// which of those make up the whole.
  HWY_NOINLINE void join_by_doubling(float* joined, float* pooled) const {
    const auto join_lines = [&](const float* a, const float* b, int64_t places, float* to) HWY_ATTR {
      for_vectors(places * channels_, [=](int64_t i, auto part) HWY_ATTR {
        part.store(join<kMax>(part.load(a + i), part.load(b + i)), to + i);
      });
    };
    const int64_t step = x_.dilation * channels_;
    for (int64_t taps = 1, done = 0; done < x_.size; taps *= 2) {
      poll_cancellation();
      if (taps > 1) join_lines(joined, joined + taps / 2 * step, width_ - (taps - 1) * x_.dilation, joined);
      if ((x_.size & taps) == 0) continue;
      if (done == 0) std::copy_n(joined, places_ * channels_, pooled);
      if (done > 0) join_lines(pooled, joined + done * step, places_, pooled);
      done += taps;
    }
    fill_padding(joined);
  }

  int64_t channels_;
  const WindowAxis& x_;
  int64_t count_;
  int64_t start_;
  int64_t places_;
  int64_t width_;
  Interval inside_;
  /// With room to read whole vectors at its end.
  int64_t slot_floats_;
  Scratch memory_;
};

template <bool kMax>
void pool_lines_of(Pooling kind, const float* images, int64_t channels, const Geometry& geometry, float* out,
                   Interval lines, Interval outputs) {
  constexpr int64_t kSlots = LinePooler<kMax>::kSlots;
  const LinePooler<kMax> pooler(kind, channels, geometry.x, outputs);
  const Scratch table(most_rows(geometry) * sizeof(float*));
  float counted_rows[kSlots] = {};
  WorkMeter meter;
  Line line = geometry.line(lines.begin);
  for (int64_t index = lines.begin; index <= lines.end; ++index) {
    if (index < lines.end) {
      const float** last = table.as<const float*>();
      geometry.for_each_input_row(
          line, [&](int64_t /*tap*/, int64_t first) { *last++ = images + first * channels; });
      meter.add((1 + last - table.as<const float*>()) * outputs.size());
      pooler.join_rows({table.as<const float*>(), last}, index % kSlots);
      if (!kMax)
        counted_rows[index % kSlots] =
            counted_taps(kind, geometry.z, line.z) * counted_taps(kind, geometry.y, line.y);
      if (++line.y == geometry.y.output) line = geometry.line(index + 1);
    }
    if (const int64_t done = index - 1; done >= lines.begin)
      pooler.join_columns(done % kSlots, counted_rows[done % kSlots],
                          out + (done * geometry.x.output + outputs.begin) * channels);
  }
}

}  // namespace

/// The same outputs of some lines.
void pool_lines(Pooling kind, const float* images, int64_t channels, const Geometry& geometry, float* out,
                Interval lines, Interval outputs) {
  (kind == Pooling::Max ? pool_lines_of<true> : pool_lines_of<false>)(kind, images, channels, geometry, out,
                                                                      lines, outputs);
}

void pool_pixels(Pooling kind, const float* images, int64_t channels, const Geometry& geometry, float* out,
                 Interval pixels) {
  const WindowAxis& x = geometry.x;
  const Scratch table(most_rows(geometry) * sizeof(float*));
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
  if (channels == 0 || geometry.pixels() == 0) return;
  const WindowAxis& x = geometry.x;
  constexpr int64_t kLongestPad = 64;
  constexpr int64_t kFewChannels = 16;
  // Lines hold their padding, and are joined at every place.
  const bool fits_lines = x.size * x.dilation <= 2 * x.input + kLongestPad &&
                          (kind == Pooling::Max || most_rows(geometry) <= kMostTerms);
  const bool wastes_little = x.stride == 1 || channels * x.stride <= 2 * kFewChannels ||
                             (x.stride <= x.size && (channels <= 2 || kFewChannels * x.stride <= x.size));
  if (fits_lines && wastes_little) {
    constexpr int64_t kFloatsInCache = 4096;
    const int64_t piece =
        std::max(kFloatsInCache / (channels * x.stride), 4 * x.size * x.dilation / x.stride + 1);
    const int64_t pieces = ceil_div(x.output, piece);
    const int64_t lines = geometry.lines();
    const int64_t grain =
        kCellsPerTask / (std::min(piece, x.output) * channels * x.stride) / (most_rows(geometry) / 4 + 1) + 1;
    pool.for_each(ceil_div(lines, grain) * pieces, [&](int64_t task) {
      const int64_t line = task / pieces * grain;
      const int64_t first = task % pieces * piece;
      UNBENT_DISPATCH(pool_lines)(kind, images, channels, geometry, out,
                                  {line, std::min(line + grain, lines)},
                                  {first, std::min(first + piece, x.output)});
    });
    return;
  }
  const int64_t grain = kCellsPerTask / channels / geometry.z.size / geometry.y.size / geometry.x.size + 1;
  pool.for_ranges(geometry.pixels(), grain, [&](int64_t begin, int64_t end) {
    UNBENT_DISPATCH(pool_pixels)(kind, images, channels, geometry, out, {begin, end});
  });
}

}  // namespace unbent::kernels
#endif
