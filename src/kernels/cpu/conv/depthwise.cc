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

/// How many output channels of a vector read the same input channel.
enum class Sharing : uint8_t { None, Half, All };

/// One input channel of a group, along one row of the image.
struct InputRow {
  const float* pixels;
  /// Where its taps start in a panel.
  int64_t weights;
};

/// Up to kRun neighbouring output pixels, over a band of channels.
struct Run {
  const DepthwiseCall& call;
  int64_t pixel_stride;
  std::span<const InputRow> rows;
  Interval outputs;
  Interval channels;
  /// Receives the sums, from the first of the channels on.
  OutputRows to;
  float low;
  float high;

  const float* weights_of(int64_t channel) const {
    return call.weights.panel(channel / kPanelWidth * kPanelWidth) + channel % kPanelWidth;
  }

  template <Sharing kSharing>
  int64_t input_of(int64_t channel) const {
    return kSharing == Sharing::None ? channel : channel / call.outputs * call.inputs;
  }

  template <Sharing kSharing>
  int64_t tap_stride() const {
    return kSharing == Sharing::None ? kPanelWidth : call.inputs * kPanelWidth;
  }
};

template <Sharing kSharing>
HWY_INLINE Floats load_inputs(const float* from, int64_t group_inputs) {
  if (kSharing == Sharing::None) return load_floats(from);
  if (kSharing == Sharing::All) return splat(*from);
  return hn::IfThenElse(hn::FirstN(FloatTag(), kFloatLanes / 2), splat(*from), splat(from[group_inputs]));
}

using RunSums = Floats[kRun];

HWY_INLINE void store_run(const Run& run, const RunSums& sums, int64_t count, int64_t channel) {
  const Floats low = splat(run.low);
  const Floats high = splat(run.high);
  const OutputRows to{run.to.data + (channel - run.channels.begin), run.to.stride};
  UNBENT_UNROLLED for (int i = 0; i < kRun; ++i) {
    if (i < count) store_floats(at_most(at_least(sums[i], low), high), to.row(i));
  }
}

/// Loads each input once for all the outputs that it touches. Channels are whole vectors.
template <Sharing kSharing, int kSize, int kStride, bool kClipped>
HWY_NOINLINE void convolve_sliding(const Run& run, uint32_t inside) {
  constexpr int kSpan = (kRun - 1) * kStride + kSize;
  const int64_t pixel_stride = run.pixel_stride;
  const int64_t tap_stride = run.tap_stride<kSharing>();
  const int64_t start = run.call.geometry.x.position(run.outputs.begin, 0) * pixel_stride;
  const float* biases = run.call.epilogue.bias;
  for (int64_t channel = run.channels.begin; channel < run.channels.end; channel += kFloatLanes) {
    const float* panel = run.weights_of(channel);
    const int64_t input = run.input_of<kSharing>(channel);
    RunSums sums;
    const Floats bias = biases != nullptr ? load_floats(biases + channel) : splat(0);
    UNBENT_UNROLLED for (Floats& sum : sums) sum = bias;
    for (const InputRow& row : run.rows) {
      Floats taps[kSize];
      UNBENT_UNROLLED for (int tap = 0; tap < kSize; ++tap) taps[tap] =
          load_floats(panel + row.weights + tap * tap_stride);
      const float* pixels = row.pixels + input;
      UNBENT_UNROLLED for (int column = 0; column < kSpan; ++column) {
        if (kClipped && HWY_UNLIKELY((inside >> column & 1) == 0)) continue;
        const Floats value = load_inputs<kSharing>(pixels + (start + column * pixel_stride), run.call.inputs);
        UNBENT_UNROLLED for (int tap = 0; tap < kSize; ++tap) {
          const int i = (column - tap) / kStride;
          if (column >= tap && (column - tap) % kStride == 0 && i < kRun)
            add_product(value, taps[tap], sums[i]);
        }
      }
    }
    store_run(run, sums, kClipped ? run.outputs.size() : kRun, channel);
  }
}

template <Sharing kSharing, int kSize, int kStride>
void convolve_fixed(const Run& run) {
  const WindowAxis& x = run.call.geometry.x;
  const int64_t span = (run.outputs.size() - 1) * kStride + kSize;
  const Interval inside = steps_within(x.position(run.outputs.begin, 0), 1, span, x.input);
  if (run.outputs.size() == kRun && inside.size() == span)
    return convolve_sliding<kSharing, kSize, kStride, false>(run, 0);
  convolve_sliding<kSharing, kSize, kStride, true>(run, (1U << inside.end) - (1U << inside.begin));
}

/// Any window. It stores whole vectors even where the channels end in a part of one.
template <Sharing kSharing>
void convolve_any(const Run& run) {
  const WindowAxis& x = run.call.geometry.x;
  const float* biases = run.call.epilogue.bias;
  for (int64_t channel = run.channels.begin; channel < run.channels.end; channel += kFloatLanes) {
    const int64_t lanes =
        kSharing == Sharing::None ? std::min(kFloatLanes, run.channels.end - channel) : kFloatLanes;
    const float* panel = run.weights_of(channel);
    const int64_t input = run.input_of<kSharing>(channel);
    RunSums sums;
    const Floats bias = biases != nullptr ? load_first(biases + channel, lanes) : splat(0);
    UNBENT_UNROLLED for (Floats& sum : sums) sum = bias;
    for (const InputRow& row : run.rows) {
      for (int64_t tap = 0; tap < x.size; ++tap) {
        const Floats weight = load_floats(panel + row.weights + tap * run.tap_stride<kSharing>());
        const int64_t start = x.position(run.outputs.begin, tap);
        UNBENT_UNROLLED for (int i = 0; i < kRun; ++i) {
          const int64_t column = start + i * x.stride;
          if (static_cast<uint64_t>(column) >= static_cast<uint64_t>(x.input)) continue;
          const float* from = row.pixels + column * run.pixel_stride + input;
          add_product(
              lanes == kFloatLanes ? load_inputs<kSharing>(from, run.call.inputs) : load_first(from, lanes),
              weight, sums[i]);
        }
      }
    }
    store_run(run, sums, run.outputs.size(), channel);
  }
}

using Convolve = void(const Run&);

template <Sharing kSharing, int kSize>
Convolve* kernel_for(const WindowAxis& x) {
  if constexpr (kFloatLanes > 1) {
    if (x.size == kSize && x.dilation == 1 && x.stride == 1) return convolve_fixed<kSharing, kSize, 1>;
    if (x.size == kSize && x.dilation == 1 && x.stride == 2) return convolve_fixed<kSharing, kSize, 2>;
  }
  return convolve_any<kSharing>;
}

Convolve* choose_kernel(const DepthwiseCall& call) {
  const WindowAxis& x = call.geometry.x;
  if (call.inputs > 1)
    return call.outputs % kFloatLanes == 0 ? kernel_for<Sharing::All, 3>(x) : kernel_for<Sharing::Half, 3>(x);
  if (x.size == 7) return kernel_for<Sharing::None, 7>(x);
  return x.size == 5 ? kernel_for<Sharing::None, 5>(x) : kernel_for<Sharing::None, 3>(x);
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
  (whole_vectors ? convolve : convolve_any<Sharing::None>)(run);
  HWY_NAMESPACE::finish_rows(epilogue, {sums, kBandChannels}, run.outputs.size(), run.channels.size(), out);
}

}  // namespace

bool is_narrow_group(int64_t groups, int64_t outputs) {
  const bool fills_vectors = outputs % kFloatLanes == 0 || (2 * outputs == kFloatLanes && groups % 2 == 0);
  return groups > 1 && outputs < 2 * kPanelWidth && fills_vectors;
}

void convolve_lines(const DepthwiseCall& call, Interval lines, Interval channels) {
  const Geometry& geometry = call.geometry;
  Convolve* convolve = choose_kernel(call);
  const int64_t width = geometry.x.output;
  const Scratch table(geometry.z.size * geometry.y.size * call.inputs * sizeof(InputRow));
  Run run{call, call.weights.columns() / call.outputs * call.inputs};
  for (int64_t channel = channels.begin; channel < channels.end; channel = run.channels.end) {
    // A last part of a vector is a band of its own, so that only it takes the slow kernel.
    const int64_t count = std::min(kBandChannels, channels.end - channel);
    run.channels = {channel, channel + (count > kFloatLanes ? count - count % kFloatLanes : count)};
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      InputRow* last = table.as<InputRow>();
      geometry.for_each_input_row(geometry.line(line), [&](int64_t tap, int64_t pixel) {
        for (int64_t i = 0; i < call.inputs; ++i) {
          *last++ = {call.images + pixel * run.pixel_stride + i, (tap * call.inputs + i) * kPanelWidth};
        }
      });
      run.rows = {table.as<InputRow>(), last};
      for (int64_t first = 0; first < width; first += kRun) {
        const int64_t pixel = line * width + first;
        run.outputs = {first, std::min(first + kRun, width)};
        finish_run(convolve, run, call.epilogue.from(pixel, channel), call.out.from(pixel, channel));
      }
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

bool is_narrow_group(int64_t groups, int64_t outputs) {
  return UNBENT_DISPATCH(is_narrow_group)(groups, outputs);
}

void depthwise(const DepthwiseCall& call, ThreadPool& pool) {
  constexpr int64_t kWorkPerTask = 1 << 15;
  const auto convolve = [&](Interval lines, Interval channels) {
    UNBENT_DISPATCH(convolve_lines)(call, lines, channels);
  };
  const Geometry& geometry = call.geometry;
  const int64_t channels = call.weights.columns();
  // Products around it cut so many pixels by rows too, which leaves each thread's input in its own cache.
  constexpr int64_t kPixelsPerThread = 48;
  constexpr int64_t kFewestLines = 6;
  if (geometry.pixels() >= kPixelsPerThread * pool.size() && geometry.lines() >= kFewestLines * pool.size()) {
    const int64_t grain =
        std::max(kFewestLines, kWorkPerTask / (geometry.x.output * channels * call.weights.depth()));
    pool.for_ranges(geometry.lines(), grain,
                    [&](int64_t begin, int64_t end) { convolve({begin, end}, {0, channels}); });
    return;
  }
  const int64_t width = panel_width();
  const int64_t grain =
      std::max<int64_t>(4, kWorkPerTask / (geometry.pixels() * width * call.weights.depth()));
  pool.for_ranges(ceil_div(channels, width), grain, [&](int64_t begin, int64_t end) {
    convolve({0, geometry.lines()}, {begin * width, std::min(end * width, channels)});
  });
}

}  // namespace unbent::kernels
#endif
