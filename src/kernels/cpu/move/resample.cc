#include "kernels/cpu/move/resample.h"

#include <bit>
#include <utility>

#include "kernels/cpu/long_ranges.h"
#include "kernels/cpu/map/program.h"
#include "kernels/cpu/move/indices.h"
#include "kernels/cpu/move/tile.h"

namespace unbent::kernels {
namespace {

/// A power of two, and at least the most rows from the first to the last that one output reads.
int64_t reach_of(const AxisTaps& down) {
  int64_t reach = 1;
  for (int64_t i = 0; i < down.outputs; ++i) {
    const auto [low, high] = std::ranges::minmax(std::span(down.cells).subspan(i * down.taps, down.taps));
    reach = std::max(reach, high - low + 1);
  }
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(reach));
}

/// Blending along a line is the slower step, so it is done to the inputs' rows or to the outputs', whichever
/// are fewer. A ring keeps the rows that neighbouring outputs share.
class PlaneResampler {
 public:
  PlaneResampler(const Strided& x, const AxisTaps& down, const AxisTaps& across, int axis, const Strided& out)
      : x_(x),
        out_(out),
        down_(down),
        outputs_{0, across.outputs},
        pixel_(count_of(x.shape.subspan(axis + 2))),
        in_row_(across.size * pixel_),
        out_row_(across.outputs * pixel_),
        along_line_(across, pixel_, count_of(x.shape.first(axis)) * std::min(down.size, down.outputs)),
        grows_(down.outputs > down.size),
        held_row_(grows_ ? out_row_ : in_row_),
        slots_(grows_ || x.dtype != DType::F32 ? reach_of(down) : 0),
        widen_(Fn::Cast, x.dtype, DType::F32),
        narrow_(Fn::Cast, DType::F32, out.dtype) {}

  int64_t row_bytes() const { return (held_row_ * down_.taps + out_row_) * int64_t{sizeof(float)}; }

  /// Rows are counted through all the planes.
  void run(Interval rows) const {
    const Scratch numbers((slots_ + down_.taps) * sizeof(int64_t));
    const Scratch floats((slots_ * held_row_ + in_row_ + out_row_) * sizeof(float));
    auto* held = numbers.as<int64_t>();
    int64_t* places = held + slots_;
    auto* ring = floats.as<float>();
    float* line = ring + slots_ * held_row_;
    std::fill_n(held, slots_, -1);
    int64_t plane = rows.begin / down_.outputs;
    for (int64_t row = rows.begin, own = row % down_.outputs; row < rows.end; ++row, ++own) {
      if (own == down_.outputs) {
        own = 0;
        ++plane;
      }
      const int64_t first_tap = own * down_.taps;
      if (down_.weights == nullptr && x_.dtype == DType::F32 && out_.dtype == DType::F32) {
        float* to = out_.as<float>() + row * out_row_;
        if (row > rows.begin && own > 0 && down_.cells[own] == down_.cells[own - 1]) {
          std::copy_n(to - out_row_, out_row_, to);
        } else {
          along_line_(x_.as<float>() + (plane * down_.size + down_.cells[own]) * in_row_, outputs_, to);
        }
        continue;
      }
      for (int64_t t = 0; t < down_.taps; ++t) {
        const int64_t source = places[t] = plane * down_.size + down_.cells[first_tap + t];
        if (slots_ == 0) continue;
        places[t] &= slots_ - 1;
        if (std::exchange(held[places[t]], source) != source)
          fetch(source, line, ring + places[t] * held_row_);
      }
      float* result = out_.dtype == DType::F32 ? out_.as<float>() + row * out_row_ : line + in_row_;
      blend_rows(slots_ > 0 ? ring : x_.as<float>(), places,
                 down_.weights != nullptr ? down_.weights + first_tap : nullptr, down_.taps, held_row_,
                 grows_ ? result : line);
      if (!grows_) along_line_(line, outputs_, result);
      if (is_integer(out_.dtype)) round_(result, result, out_row_);
      if (out_.dtype != DType::F32)
        narrow_(result, out_.as() + row * out_row_ * out_.element_size(), out_row_);
    }
  }

 private:
  void fetch(int64_t row, float* line, float* to) const {
    const std::byte* from = x_.as() + row * in_row_ * x_.element_size();
    if (x_.dtype != DType::F32) widen_(from, grows_ ? line : to, in_row_);
    if (grows_)
      along_line_(x_.dtype != DType::F32 ? line : reinterpret_cast<const float*>(from), outputs_, to);
  }

  const Strided& x_;
  const Strided& out_;
  const AxisTaps& down_;
  Interval outputs_;
  // In floats.
  int64_t pixel_;
  int64_t in_row_;
  int64_t out_row_;
  LineBlend along_line_;
  bool grows_;
  int64_t held_row_;
  int64_t slots_;
  Conversion widen_;
  Conversion round_{Fn::Round, DType::F32, DType::F32};
  Conversion narrow_;
};

/// Rows too short to repay their calls: some planes at a time become the channels of one image.
void resample_as_channels(const Strided& x, const AxisTaps& down, const AxisTaps& across, const Strided& out,
                          ThreadPool& pool) {
  constexpr int64_t kChannels = 64;
  const int64_t from = down.size * across.size;
  const int64_t to = down.outputs * across.outputs;
  const int64_t planes = out.count() / to;
  const auto resample_some = [&](int64_t first, int64_t count) {
    const Scratch image(from * count * x.element_size());
    const Scratch resampled(to * count * out.element_size());
    TileCopy(x.element_size(), {1, from}, {count, 1})(x.as() + first * from * x.element_size(),
                                                      image.as<std::byte>(), from, count);
    const std::array shape{down.size, across.size, count};
    PlaneResampler({image.as<void>(), x.dtype, shape}, down, across, 0, {resampled.as<void>(), out.dtype})
        .run({0, down.outputs});
    TileCopy(out.element_size(), {1, count}, {to, 1})(resampled.as<std::byte>(),
                                                      out.as() + first * to * out.element_size(), count, to);
  };
  pool.for_ranges(ceil_div(planes, kChannels), grain_for(kChannels * (from + to) * 4),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t first = begin * kChannels; first < end * kChannels; first += kChannels)
                      resample_some(first, std::min(kChannels, planes - first));
                  });
}

}  // namespace

void resample(const Strided& x, const Strided& indices, const Strided& weights, int axis, float* out,
              ThreadPool& pool) {
  const int64_t lines = count_of(x.shape.first(axis));
  const int64_t width = count_of(x.shape.subspan(axis + 1));
  const Densified dense_weights(weights, pool);
  const AxisTaps taps(indices, dense_weights.as<float>(), x.shape[axis]);
  if (taps.taps == 0) std::fill_n(out, lines * taps.outputs * width, 0.0F);
  if (lines * indices.count() * width == 0) return;

  const Densified dense(x, pool);
  const LineBlend blend(taps, width, lines);
  const int64_t unit = width < LineBlend::kGrain ? LineBlend::kGrain : 1;
  const int64_t units = ceil_div(taps.outputs, unit);
  Nest<2> starts;
  starts.push(lines, {taps.size * width, taps.outputs * width});
  pool.for_ranges(lines * units, grain_for(unit * width * taps.taps * 4), [&](int64_t begin, int64_t end) {
    starts.visit_runs(begin, end, units, [&](auto start, int64_t first, int64_t count) {
      blend(dense.as<float>() + start[0], {first * unit, std::min((first + count) * unit, taps.outputs)},
            out + start[1]);
    });
  });
}

void resample_planes(const Strided& x, const AxisTaps& down, const AxisTaps& across, int axis,
                     const Strided& out, ThreadPool& pool) {
  if (out.count() == 0) return;
  if (down.taps == 0 || across.taps == 0) {
    std::memset(out.data, 0, out.count() * out.element_size());
    return;
  }
  constexpr int64_t kShortRow = 16;
  if (count_of(x.shape.subspan(axis + 2)) == 1 && count_of(x.shape.first(axis)) >= kShortRow &&
      std::max({across.size / 2, across.outputs, down.size / 2, down.outputs / 2}) <= kShortRow)
    return resample_as_channels(x, down, across, out, pool);
  const PlaneResampler resampler(x, down, across, axis, out);
  const int64_t rows = count_of(out.shape.first(axis + 1));
  // Each range fills the ring anew.
  const int64_t grain =
      grain_for_long_ranges(grain_for(resampler.row_bytes()), rows, resampler.row_bytes(), pool);
  pool.for_ranges(rows, grain, [&](int64_t begin, int64_t end) { resampler.run({begin, end}); });
}

}  // namespace unbent::kernels
