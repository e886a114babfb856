#include "kernels/cpu/conv/depthwise.h"

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/depthwise.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Output pixels whose sums share the registers with a row of the widest window.
constexpr int kRun = 7;
/// Few enough that the input rows of a window stay in the first cache.
constexpr int64_t kBandChannels = 64;

struct InputRow {
  const float* pixels;
  /// Where its taps start in a panel.
  int64_t weights;
};

/// Up to kRun neighbouring output pixels, over a band of channels.
struct Run {
  const WindowAxis& x;
  const PackedMatrix& weights;
  const float* bias;
  std::span<const InputRow> rows;
  Interval outputs;
  Interval channels;
  /// Receives the sums, from the first of the channels on.
  OutputRows to;
  float low;
  float high;

  const float* weights_of(int64_t channel) const {
    return weights.panel(channel / kPanelWidth * kPanelWidth) + channel % kPanelWidth;
  }
};

using RunSums = Floats[kRun];

HWY_INLINE void store_run(const RunSums& sums, int64_t count, Floats low, Floats high, OutputRows to) {
  UNBENT_UNROLLED for (int i = 0; i < kRun; ++i) {
    if (i < count) store_floats(at_most(at_least(sums[i], low), high), to.row(i));
  }
}

/// Loads each input once for all the outputs that it touches. Channels are whole vectors.
template <int kSize, int kStride, bool kClipped>
HWY_NOINLINE void convolve_sliding(const Run& run, uint32_t inside) {
  constexpr int kSpan = (kRun - 1) * kStride + kSize;
  const int64_t pixel_stride = run.weights.columns();
  const int64_t start = run.x.position(run.outputs.begin, 0) * pixel_stride;
  for (int64_t channel = run.channels.begin; channel < run.channels.end; channel += kFloatLanes) {
    const float* panel = run.weights_of(channel);
    RunSums sums;
    const Floats bias = run.bias != nullptr ? load_floats(run.bias + channel) : splat(0);
    UNBENT_UNROLLED for (Floats& sum : sums) sum = bias;
    for (const InputRow& row : run.rows) {
      Floats taps[kSize];
      UNBENT_UNROLLED for (int tap = 0; tap < kSize; ++tap) taps[tap] =
          load_floats(panel + row.weights + tap * kPanelWidth);
      const float* pixels = row.pixels + channel;
      UNBENT_UNROLLED for (int column = 0; column < kSpan; ++column) {
        if (kClipped && HWY_UNLIKELY((inside >> column & 1) == 0)) continue;
        const Floats value = load_floats(pixels + (start + column * pixel_stride));
        UNBENT_UNROLLED for (int tap = 0; tap < kSize; ++tap) {
          const int i = (column - tap) / kStride;
          if (column >= tap && (column - tap) % kStride == 0 && i < kRun)
            add_product(value, taps[tap], sums[i]);
        }
      }
    }
    store_run(sums, kClipped ? run.outputs.size() : kRun, splat(run.low), splat(run.high),
              {run.to.data + (channel - run.channels.begin), run.to.stride});
  }
}

template <int kSize, int kStride>
void convolve_fixed(const Run& run) {
  const int64_t span = (run.outputs.size() - 1) * kStride + kSize;
  const Interval inside = steps_within(run.x.position(run.outputs.begin, 0), 1, span, run.x.input);
  if (run.outputs.size() == kRun && inside.size() == span)
    return convolve_sliding<kSize, kStride, false>(run, 0);
  convolve_sliding<kSize, kStride, true>(run, (1U << inside.end) - (1U << inside.begin));
}

/// Any window. It stores whole vectors even where the channels end in a part of one.
void convolve_any(const Run& run) {
  const WindowAxis& x = run.x;
  const int64_t pixel_stride = run.weights.columns();
  for (int64_t channel = run.channels.begin; channel < run.channels.end; channel += kFloatLanes) {
    const int64_t lanes = std::min(kFloatLanes, run.channels.end - channel);
    const float* panel = run.weights_of(channel);
    RunSums sums;
    const Floats bias = run.bias != nullptr ? load_first(run.bias + channel, lanes) : splat(0);
    UNBENT_UNROLLED for (Floats& sum : sums) sum = bias;
    for (const InputRow& row : run.rows) {
      for (int64_t tap = 0; tap < x.size; ++tap) {
        const Floats weight = load_floats(panel + row.weights + tap * kPanelWidth);
        const int64_t start = x.position(run.outputs.begin, tap);
        UNBENT_UNROLLED for (int i = 0; i < kRun; ++i) {
          const int64_t column = start + i * x.stride;
          if (static_cast<uint64_t>(column) >= static_cast<uint64_t>(x.input)) continue;
          const float* from = row.pixels + column * pixel_stride + channel;
          add_product(lanes == kFloatLanes ? load_floats(from) : load_first(from, lanes), weight, sums[i]);
        }
      }
    }
    store_run(sums, run.outputs.size(), splat(run.low), splat(run.high),
              run.to.from(0, channel - run.channels.begin));
  }
}

using Convolve = void(const Run&);

Convolve* choose_kernel(const WindowAxis& x) {
  if constexpr (kFloatLanes > 1) {
    constexpr Convolve* kFixed[3][2] = {{convolve_fixed<3, 1>, convolve_fixed<3, 2>},
                                        {convolve_fixed<5, 1>, convolve_fixed<5, 2>},
                                        {convolve_fixed<7, 1>, convolve_fixed<7, 2>}};
    if (x.dilation == 1 && x.stride <= 2 && (x.size == 3 || x.size == 5 || x.size == 7)) {
      return kFixed[x.size / 2 - 1][x.stride - 1];
    }
  }
  return convolve_any;
}

/// `epilogue` and `out` start at the run's first element.
void finish_run(Convolve* convolve, Run& run, const Epilogue& epilogue, OutputRows out) {
  const bool whole_vectors = run.channels.size() % kFloatLanes == 0;
  if (whole_vectors && epilogue.is_simple() && epilogue.residual.data == nullptr) {
    run.to = out;
    run.low = epilogue.low;
    run.high = epilogue.high;
    return convolve(run);
  }
  HWY_ALIGN float sums[kRun * kBandChannels];
  run.to = {sums, kBandChannels};
  run.low = -kInfinity;
  run.high = kInfinity;
  (whole_vectors ? convolve : convolve_any)(run);
  HWY_NAMESPACE::finish_rows(epilogue, {sums, kBandChannels}, run.outputs.size(), run.channels.size(), out);
}

}  // namespace

void convolve_lines(const float* images, const Geometry& geometry, const PackedMatrix& weights,
                    const Epilogue& epilogue, OutputRows out, Interval lines, Interval channels) {
  Convolve* convolve = choose_kernel(geometry.x);
  const int64_t width = geometry.x.output;
  const Scratch table(geometry.z.size * geometry.y.size * sizeof(InputRow));
  Run run{geometry.x, weights, epilogue.bias};
  for (int64_t channel = channels.begin; channel < channels.end; channel = run.channels.end) {
    // A last part of a vector is a band of its own, so that only it takes the slow kernel.
    const int64_t count = std::min(kBandChannels, channels.end - channel);
    run.channels = {channel, channel + (count > kFloatLanes ? count - count % kFloatLanes : count)};
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      InputRow* last = table.as<InputRow>();
      geometry.for_each_input_row(geometry.line(line), [&](int64_t tap, int64_t pixel) {
        *last++ = {images + pixel * weights.columns(), tap * kPanelWidth};
      });
      run.rows = {table.as<InputRow>(), last};
      for (int64_t first = 0; first < width; first += kRun) {
        const int64_t pixel = line * width + first;
        run.outputs = {first, std::min(first + kRun, width)};
        finish_run(convolve, run, epilogue.from(pixel, channel), out.from(pixel, channel));
      }
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void depthwise(const float* images, const Geometry& geometry, const PackedMatrix& weights,
               const Epilogue& epilogue, OutputRows out, ThreadPool& pool) {
  constexpr int64_t kWorkPerTask = 1 << 15;
  const auto convolve = [&](Interval lines, Interval channels) {
    UNBENT_DISPATCH(convolve_lines)(images, geometry, weights, epilogue, out, lines, channels);
  };
  const int64_t channels = weights.columns();
  // Products around it cut so many pixels by rows too, which leaves each thread's input in its own cache.
  constexpr int64_t kPixelsPerThread = 48;
  constexpr int64_t kFewestLines = 6;
  if (geometry.pixels() >= kPixelsPerThread * pool.size() && geometry.lines() >= kFewestLines * pool.size()) {
    const int64_t grain =
        std::max(kFewestLines, kWorkPerTask / (geometry.x.output * channels * geometry.taps()));
    pool.for_ranges(geometry.lines(), grain,
                    [&](int64_t begin, int64_t end) { convolve({begin, end}, {0, channels}); });
    return;
  }
  const int64_t width = panel_width();
  const int64_t grain = std::max<int64_t>(4, kWorkPerTask / (geometry.pixels() * width * geometry.taps()));
  pool.for_ranges(ceil_div(channels, width), grain, [&](int64_t begin, int64_t end) {
    convolve({0, geometry.lines()}, {begin * width, std::min(end * width, channels)});
  });
}

}  // namespace unbent::kernels
#endif
