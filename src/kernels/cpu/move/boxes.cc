#include "kernels/cpu/move/boxes.h"

#include <cmath>

#include "base/cancellation.h"
#include "base/check.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/geometry.h"
#include "kernels/cpu/move/indices.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/move/boxes.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/conv/joins-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

struct Tap {
  int64_t cell;
  float weight;
};

/// What the bins of a box read along one axis of the image.
class Bins {
 public:
  void cut(const BoxMode& mode, float low, float high, int64_t bins, int64_t size) {
    taps_.clear();
    starts_.assign(1, 0);
    mode.takes_whole_pixels ? cut_pixels(low * mode.scale, high * mode.scale, bins, size)
                            : cut_samples(mode, low * mode.scale, high * mode.scale, bins, size);
  }

  std::span<const Tap> operator[](int64_t bin) const {
    return std::span(taps_).subspan(starts_[bin], starts_[bin + 1] - starts_[bin]);
  }

  /// Lists the runs of cells that are read, and numbers the cells as if those lay end to end. Gives their
  /// number.
  int64_t renumber(std::vector<Interval>& runs) {
    runs.clear();
    int64_t count = 0;
    for (Tap& tap : taps_) {
      if (runs.empty() || tap.cell < runs.back().begin || tap.cell > runs.back().end)
        runs.push_back({tap.cell, tap.cell});
      if (tap.cell == runs.back().end) {
        ++runs.back().end;
        ++count;
      }
      tap.cell += count - runs.back().end;
    }
    return count;
  }

 private:
  void cut_pixels(float low, float high, int64_t bins, int64_t size) {
    const float first = std::round(low);
    const float width = std::max(std::round(high) - first + 1, 1.0F) / static_cast<float>(bins);
    const auto cell = [&](float place) {
      return place > 0 ? std::min(static_cast<int64_t>(std::min(place, 0x1p62F)), size) : 0;
    };
    for (int64_t bin = 0; bin < bins; ++bin) {
      const int64_t end = cell(std::ceil(static_cast<float>(bin + 1) * width) + first);
      for (int64_t i = cell(std::floor(static_cast<float>(bin) * width) + first); i < end; ++i)
        taps_.push_back({i, 1});
      starts_.push_back(taps_.size());
    }
  }

  void cut_samples(const BoxMode& mode, float low, float high, int64_t bins, int64_t size) {
    constexpr float kMostSamples = 1 << 20;
    const float shift = mode.half_pixel ? 0.5F : 0;
    const float first = low - shift;
    const float extent = high - shift - first;
    const float width = (mode.half_pixel ? extent : std::max(extent, 1.0F)) / static_cast<float>(bins);
    const float samples = mode.samples > 0 ? static_cast<float>(mode.samples) : std::ceil(width);
    if (const float total = samples * static_cast<float>(bins); total > kMostSamples)
      fail("a box may have {} samples along a side, but has {}", kMostSamples, total);
    const int64_t count = samples > 0 ? static_cast<int64_t>(samples) : 0;
    const float share = mode.averages ? 1 / samples : 1;
    for (int64_t bin = 0; bin < bins; ++bin) {
      const float start = first + static_cast<float>(bin) * width;
      for (int64_t i = 0; i < count; ++i) {
        const float position = start + (static_cast<float>(i) + 0.5F) * width / samples;
        const float inside = position > 0 ? std::min(position, static_cast<float>(size - 1)) : 0;
        const auto cell = static_cast<int64_t>(inside);
        const float part = inside - static_cast<float>(cell);
        const float weight = position >= -1 && position <= static_cast<float>(size) ? share : 0;
        add({std::min(cell, size - 1), (1 - part) * weight}, mode.averages);
        add({std::min(cell + 1, size - 1), part * weight}, mode.averages);
      }
      starts_.push_back(taps_.size());
    }
  }

  /// The terms of a sum that read one cell become one.
  void add(Tap tap, bool is_summed) {
    for (size_t back = 1; is_summed && back <= 2 && starts_.back() + back <= taps_.size(); ++back) {
      if (Tap& other = taps_[taps_.size() - back]; other.cell == tap.cell) {
        other.weight += tap.weight;
        return;
      }
    }
    taps_.push_back(tap);
  }

  std::vector<Tap> taps_;
  std::vector<size_t> starts_;
};

/// Joins `count` floats of the cells that `taps` name, which are `stride` apart.
template <bool kAverages>
HWY_INLINE void join_cells(std::span<const Tap> taps, const float* cells, int64_t stride, int64_t count,
                           float* out) {
  for_vectors(count, [&](int64_t i, auto part) HWY_ATTR {
    Floats result = splat(kAverages ? 0 : -kInfinity);
    for (const Tap& tap : taps) {
      const Floats value = part.load(cells + tap.cell * stride + i);
      result = kAverages ? hn::MulAdd(value, splat(tap.weight), result)
                         : join<true>(result, value * splat(tap.weight));
    }
    part.store(result, out + i);
  });
}

/// Weights are never negative, so even the largest term can be found an axis at a time. Going down first
/// fills vectors however few the channels.
template <bool kAverages>
void pool_row(std::span<const Tap> down, const Bins& across, int64_t bins, std::span<const Interval> runs,
              const float* image, Extents shape, float* line, float* out) {
  const int64_t channels = shape[3];
  float* to = line;
  for (const Interval& run : runs) {
    join_cells<kAverages>(down, image + run.begin * channels, shape[2] * channels, run.size() * channels, to);
    to += run.size() * channels;
  }
  for (int64_t bin = 0; bin < bins; ++bin, out += channels) {
    if (down.empty() || across[bin].empty()) {
      std::fill_n(out, channels, 0.0F);
    } else {
      join_cells<kAverages>(across[bin], line, channels, channels, out);
    }
  }
}

}  // namespace

void pool_some_boxes(const BoxMode& mode, const Strided& x, const float* boxes, const int64_t* images,
                     Interval numbers, float* out) {
  const int64_t channels = x.shape[3];
  Bins down;
  Bins across;
  std::vector<Interval> runs;
  WorkMeter meter;
  for (int64_t number = numbers.begin; number < numbers.end; ++number) {
    const float* box = boxes + 4 * number;
    const float* image =
        x.as<float>() + checked_index(images[number], x.shape[0]) * count_of(x.shape.subspan(1));
    down.cut(mode, box[1], box[3], mode.rows, x.shape[1]);
    across.cut(mode, box[0], box[2], mode.columns, x.shape[2]);
    const int64_t cells = across.renumber(runs);
    const Scratch line(cells * channels * sizeof(float));
    for (int64_t row = 0; row < mode.rows; ++row) {
      meter.add((std::ssize(down[row]) * cells + mode.columns) * channels);
      (mode.averages ? pool_row<true>
                     : pool_row<false>)(down[row], across, mode.columns, runs, image, x.shape,
                                        line.as<float>(),
                                        out + (number * mode.rows + row) * mode.columns * channels);
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void pool_boxes(const BoxMode& mode, const Strided& x, const Strided& boxes, const int64_t* images,
                float* out, ThreadPool& pool) {
  constexpr int64_t kBytesOfTaps = 256;
  const int64_t channels = x.shape[3];
  if (boxes.count() == 0 || channels == 0) return;
  if (x.shape[1] == 0 || x.shape[2] == 0) fail("the image that the boxes lie in has no pixels");
  pool.for_ranges(boxes.shape[0], grain_for(mode.rows * mode.columns * (16 * channels + kBytesOfTaps)),
                  [&](int64_t begin, int64_t end) {
                    UNBENT_DISPATCH(pool_some_boxes)(mode, x, boxes.as<float>(), images, {begin, end}, out);
                  });
}

}  // namespace unbent::kernels
#endif
