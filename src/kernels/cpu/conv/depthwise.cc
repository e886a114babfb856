#include "kernels/cpu/conv/depthwise.h"

#include <bit>

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/product/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/depthwise.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/product/tiles/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Output pixels whose sums share the registers with a row of the widest window.
constexpr int kRun = 7;
/// Few enough that the input rows of a window stay in the first cache.
constexpr int64_t kBandChannels = 64;
/// As many as are finished together.
constexpr int64_t kRunSums = kBandChannels * kRun * 8;

/// If so, the fast kernels take a last part of a vector too.
constexpr bool kMasksAreFree = HWY_TARGET <= HWY_AVX3;

/// What each output channel of a vector reads: a float or a byte of its own, or the floats of its group.
enum class Input : uint8_t { Float, Byte, Group };

/// One input channel of a group, along one row of the image.
struct InputRow {
  const std::byte* pixels;
  int32_t channel;
  /// Where its taps start in a panel.
  int64_t weights;
};

/// Some output pixels of a row, over a band of channels.
struct Run {
  const DepthwiseCall& call;
  int64_t pixel_stride;
  /// From one of its pixels to the next: 1, or the dilation, so that their windows overlap.
  int64_t step;
  std::span<const InputRow> rows;
  int64_t first;
  int64_t count;
  Interval channels;
  /// Receives the sums, from the first of the channels on.
  OutputRows to;
  float low;
  float high;

  const float* weights_of(int64_t channel) const {
    return call.weights.floats(channel / kPanelWidth * kPanelWidth) + channel % kPanelWidth;
  }

  template <Input kInput>
  int64_t tap_stride() const {
    return kInput == Input::Group ? call.inputs * kPanelWidth : kPanelWidth;
  }
};

/// Reads only `count` of them.
HWY_INLINE Ints load_bytes(const std::byte* from, int64_t count) {
  const hn::Rebind<uint8_t, IntTag> tag;
  const auto* bytes = reinterpret_cast<const uint8_t*>(from);
  if constexpr (kMasksAreFree)
    return hn::PromoteTo(IntTag(), hn::MaskedLoad(hn::FirstN(tag, count), tag, bytes));
  if (count == kFloatLanes) return hn::PromoteTo(IntTag(), hn::LoadU(tag, bytes));
  uint8_t lanes[kFloatLanes] = {};
  std::copy_n(bytes, count, lanes);
  return hn::PromoteTo(IntTag(), hn::LoadU(tag, lanes));
}

/// One vector of a run's channels, and how it reads a pixel. Only if `kMayBePart` may it be less than whole.
template <Input kInput, bool kMayBePart>
class Lanes {
 public:
  HWY_INLINE Lanes(const Run& run, int64_t channel)
      : run_(run), channel_(channel), count_(std::min(kFloatLanes, run.channels.end - channel)) {
    if constexpr (kInput != Input::Group) return;
    const DepthwiseCall& call = run.call;
    first_input_ = channel / call.outputs * call.inputs;
    const int shift = std::countr_zero(static_cast<uint64_t>(call.outputs));
    inputs_ = (count_ >> shift) * call.inputs;
    group_starts_ = hn::Mul(hn::ShiftRightSame(hn::Iota(IntTag(), 0), shift),
                            hn::Set(IntTag(), static_cast<int32_t>(call.inputs)));
  }

  /// Gives load(offset), for the pixel that lies so many elements along the row.
  HWY_INLINE auto reader(const InputRow& row) const {
    const float* pixels =
        reinterpret_cast<const float*>(row.pixels) + (kInput == Input::Byte ? 0 : first_input_);
    if constexpr (kInput == Input::Group) {
      const auto places =
          hn::IndicesFromVec(FloatTag(), hn::Add(group_starts_, hn::Set(IntTag(), row.channel)));
      return [=, inputs = inputs_](int64_t offset)
                 HWY_ATTR { return hn::TableLookupLanes(load_first(pixels + offset, inputs), places); };
    } else if constexpr (kInput == Input::Byte) {
      // In the low bits of 2^23, an unsigned byte counts in ones.
      const LeftOperand::Quantised& quantised = run_.call.images.quantised;
      const int flip = quantised.is_signed ? 128 : 0;
      return [bytes = row.pixels + first_input_, count = count_, bits = splat_int(0x4B000000 + flip),
              zero = splat(0x1p23F + static_cast<float>(quantised.zero + flip))](int64_t offset) HWY_ATTR {
        return as_words(hn::Xor(load_bytes(bytes + offset, kMayBePart ? count : kFloatLanes), bits)) - zero;
      };
    } else {
      return [=, count = count_](int64_t offset) HWY_ATTR {
        return kMayBePart ? load_first(pixels + offset, count) : load_floats(pixels + offset);
      };
    }
  }

  HWY_INLINE void store(const Floats (&sums)[kRun], int64_t first, int64_t pixels) const {
    const auto own = [&](const float* by_channel) HWY_ATTR {
      return kMayBePart ? load_first(by_channel + channel_, count_) : load_floats(by_channel + channel_);
    };
    const Floats bias = run_.call.epilogue.bias == nullptr ? splat(0) : own(run_.call.epilogue.bias);
    const Floats scale = kInput == Input::Byte ? own(run_.call.images.quantised.scales) : splat(1);
    const Floats low = splat(run_.low);
    const Floats high = splat(run_.high);
    const OutputRows to{run_.to.row(first) + (channel_ - run_.channels.begin), run_.to.stride};
    UNBENT_UNROLLED for (int i = 0; i < kRun; ++i) {
      if (i >= pixels) continue;
      const Floats value = at_most(
          at_least(kInput == Input::Byte ? hn::MulAdd(sums[i], scale, bias) : sums[i] + bias, low), high);
      kMayBePart ? store_first(value, to.row(i), count_) : store_floats(value, to.row(i));
    }
  }

 private:
  const Run& run_;
  int64_t channel_;
  int64_t count_;
  int64_t first_input_ = channel_;
  int64_t inputs_ = 0;
  Ints group_starts_ = hn::Zero(IntTag());
};

/// Loads each input once for all the outputs that it touches. If it is clipped, `pixels` are kRun at most and
/// `inside` has a bit for each input that is no padding; else they are a multiple of kRun.
template <Input kInput, int kSize, int kStride, bool kClipped>
HWY_NOINLINE HWY_FLATTEN void convolve_sliding(const Run& run, Interval pixels, uint32_t inside) {
  constexpr int kSpan = (kRun - 1) * kStride + kSize;
  const int64_t pixel_stride = run.pixel_stride * run.step;
  const int64_t tap_stride = run.tap_stride<kInput>();
  for (int64_t first = pixels.begin; first < pixels.end; first += kRun) {
    const int64_t start = run.call.geometry.x.position(run.first + first * run.step, 0) * run.pixel_stride;
    for (int64_t channel = run.channels.begin; channel < run.channels.end; channel += kFloatLanes) {
      const float* panel = run.weights_of(channel);
      const Lanes<kInput, kMasksAreFree> lanes(run, channel);
      Floats sums[kRun];
      UNBENT_UNROLLED for (Floats& sum : sums) sum = splat(0);
      for (const InputRow& row : run.rows) {
        Floats taps[kSize];
        UNBENT_UNROLLED for (int tap = 0; tap < kSize; ++tap) taps[tap] =
            load_floats(panel + row.weights + tap * tap_stride);
        const auto load = lanes.reader(row);
        UNBENT_UNROLLED for (int column = 0; column < kSpan; ++column) {
          if (kClipped && HWY_UNLIKELY((inside >> column & 1) == 0)) continue;
          const Floats value = load(start + column * pixel_stride);
          UNBENT_UNROLLED for (int tap = 0; tap < kSize; ++tap) {
            const int i = (column - tap) / kStride;
            if (column >= tap && (column - tap) % kStride == 0 && i < kRun)
              add_product(value, taps[tap], sums[i]);
          }
        }
      }
      lanes.store(sums, first, kClipped ? pixels.size() : kRun);
    }
  }
}

template <Input kInput, int kSize, int kStride>
void convolve_fixed(const Run& run) {
  const WindowAxis& x = run.call.geometry.x;
  const auto span_of = [](int64_t pixels) { return (pixels - 1) * kStride + kSize; };
  const Interval inside = steps_within(x.position(run.first, 0), run.step, span_of(run.count), x.input);
  for (int64_t first = 0, end = 0; first < run.count; first = end) {
    const Interval own{inside.begin - first * kStride, inside.end - first * kStride};
    if (own.begin <= 0 && own.end >= span_of(kRun)) {
      end = first + ((own.end - kSize) / kStride + 1) / kRun * kRun;
      convolve_sliding<kInput, kSize, kStride, false>(run, {first, end}, 0);
    } else {
      end = std::min(first + kRun, run.count);
      const auto below = [&](int64_t place) {
        return (1U << std::clamp<int64_t>(place, 0, span_of(kRun))) - 1;
      };
      convolve_sliding<kInput, kSize, kStride, true>(run, {first, end}, below(own.end) - below(own.begin));
    }
  }
}

/// Adds some taps of each row to the totals, kTaps at a time. If those are several, they must be as far apart
/// as the outputs, which then share their inputs.
template <Input kInput, bool kMayBePart, int kTaps, bool kClipped>
HWY_NOINLINE HWY_FLATTEN void add_taps(const Run& run, int64_t first, int64_t channel,
                                       std::span<const InputRow> rows, Interval some,
                                       Floats (&totals)[kRun]) {
  const WindowAxis x = run.call.geometry.x;
  const Lanes<kInput, kMayBePart> lanes(run, channel);
  const float* weights = run.weights_of(channel);
  const int64_t step = x.stride * run.step;
  const int64_t origin = x.position(run.first + first * run.step, 0);
  const int64_t pixel_stride = run.pixel_stride;
  const int64_t tap_stride = run.tap_stride<kInput>();
  Floats sums[kRun];
  UNBENT_UNROLLED for (Floats& sum : sums) sum = splat(0);
  for (int64_t tap = some.begin; tap < some.end; tap += kTaps) {
    const int64_t start = origin + tap * x.dilation;
    for (const InputRow& row : rows) {
      Floats taps[kTaps];
      UNBENT_UNROLLED for (int k = 0; k < kTaps; ++k) taps[k] =
          load_floats(weights + row.weights + (tap + k) * tap_stride);
      const auto load = lanes.reader(row);
      UNBENT_UNROLLED for (int place = 0; place < kRun + kTaps - 1; ++place) {
        if (kClipped &&
            HWY_UNLIKELY(static_cast<uint64_t>(start + place * step) >= static_cast<uint64_t>(x.input)))
          continue;
        const Floats value = load(start * pixel_stride + place * (step * pixel_stride));
        UNBENT_UNROLLED for (int k = 0; k < kTaps; ++k) {
          if (place >= k && place - k < kRun) add_product(value, taps[k], sums[place - k]);
        }
      }
    }
  }
  UNBENT_UNROLLED for (int i = 0; i < kRun; ++i) totals[i] += sums[i];
}

/// Any window. A long sum loses each new term's low bits, so it is taken in runs of rows and of taps.
template <Input kInput, bool kMayBePart, bool kClipped>
void convolve_few(const Run& run, int64_t first) {
  constexpr int kShared = 4;
  const WindowAxis& x = run.call.geometry.x;
  const bool shares = x.stride * run.step == x.dilation;
  const auto rows_in_run = static_cast<size_t>(std::max<int64_t>(kSumRun / x.size, 1));
  for (int64_t channel = run.channels.begin; channel < run.channels.end; channel += kFloatLanes) {
    Floats totals[kRun];
    UNBENT_UNROLLED for (Floats& total : totals) total = splat(0);
    for (size_t row = 0; row < run.rows.size(); row += rows_in_run) {
      const auto rows = run.rows.subspan(row, std::min(rows_in_run, run.rows.size() - row));
      for (int64_t tap = 0; tap < x.size; tap += kSumRun) {
        const int64_t end = std::min(tap + kSumRun, x.size);
        const int64_t rest = shares ? end - end % kShared : tap;
        if (tap < rest)
          add_taps<kInput, kMayBePart, kShared, kClipped>(run, first, channel, rows, {tap, rest}, totals);
        if (rest < end)
          add_taps<kInput, kMayBePart, 1, kClipped>(run, first, channel, rows, {rest, end}, totals);
      }
    }
    Lanes<kInput, kMayBePart>(run, channel).store(totals, first, run.count - first);
  }
}

template <Input kInput, bool kMayBePart>
void convolve_any(const Run& run) {
  const WindowAxis& x = run.call.geometry.x;
  for (int64_t first = 0; first < run.count; first += kRun) {
    const bool is_inside = x.position(run.first + first * run.step, 0) >= 0 &&
                           x.position(run.first + (first + kRun - 1) * run.step, x.size - 1) < x.input;
    (is_inside ? convolve_few<kInput, kMayBePart, false> : convolve_few<kInput, kMayBePart, true>)(run,
                                                                                                   first);
  }
}

using Convolve = void(const Run&);

struct Kernels {
  Convolve* for_vectors;
  /// For a band that ends in a part of a vector.
  Convolve* for_parts;
  int64_t step = 1;
};

template <Input kInput, int kSize>
Kernels kernels_for(const WindowAxis& x) {
  Kernels kernels{convolve_any<kInput, kMasksAreFree>, convolve_any<kInput, true>};
  if constexpr (kFloatLanes > 1) {
    if (x.size == kSize && x.stride == 2 && x.dilation == 1)
      kernels.for_vectors = convolve_fixed<kInput, kSize, 2>;
    if (x.size == kSize && x.stride == 1 && (x.dilation == 1 || 3 * x.dilation <= x.output)) {
      kernels.for_vectors = convolve_fixed<kInput, kSize, 1>;
      kernels.step = x.dilation;
    }
  }
  if (kMasksAreFree) kernels.for_parts = kernels.for_vectors;
  return kernels;
}

template <Input kInput>
Kernels kernels_for(const WindowAxis& x) {
  return x.size == 7   ? kernels_for<kInput, 7>(x)
         : x.size == 5 ? kernels_for<kInput, 5>(x)
         : x.size == 2 ? kernels_for<kInput, 2>(x)
                       : kernels_for<kInput, 3>(x);
}

Kernels choose_kernels(const DepthwiseCall& call) {
  const WindowAxis& x = call.geometry.x;
  if (call.inputs > 1) return kernels_for<Input::Group, 3>(x);
  return call.images.element_size == 1 ? kernels_for<Input::Byte>(x) : kernels_for<Input::Float>(x);
}

/// `epilogue` starts at the run's first element.
void finish_run(Convolve* convolve, Run& run, const Epilogue& epilogue) {
  if (epilogue.is_simple() && epilogue.residual.data == nullptr) {
    run.to = epilogue.out.floats();
    run.low = epilogue.low;
    run.high = epilogue.high;
    return convolve(run);
  }
  HWY_ALIGN float sums[kRunSums];
  run.to = {sums, run.channels.size()};
  run.low = -kInfinity;
  run.high = kInfinity;
  convolve(run);
  finish_rows(epilogue, run.to, run.count, run.channels.size());
}

}  // namespace

bool is_small_group(int64_t groups, int64_t inputs, int64_t outputs) {
  // The inputs of all the groups in a vector must fit one too.
  const bool fills_vectors = outputs < kFloatLanes && kFloatLanes % outputs == 0 && inputs <= outputs;
  return groups > 1 && fills_vectors;
}

void convolve_lines(const DepthwiseCall& call, Interval lines, Interval channels) {
  const Geometry& geometry = call.geometry;
  const Kernels kernels = choose_kernels(call);
  const int64_t width = geometry.x.output;
  const Scratch table(geometry.z.size * geometry.y.size * call.inputs * sizeof(InputRow));
  Run run{call, call.weights.columns() / call.outputs * call.inputs, kernels.step};
  WorkMeter meter;
  for (int64_t channel = channels.begin; channel < channels.end; channel = run.channels.end) {
    // If a last part of a vector takes a slow kernel, it is a band of its own.
    int64_t count = std::min(kBandChannels, channels.end - channel);
    if (!kMasksAreFree && count > kFloatLanes) count -= count % kFloatLanes;
    run.channels = {channel, channel + count};
    Convolve* convolve = count % kFloatLanes == 0 ? kernels.for_vectors : kernels.for_parts;
    const int64_t longest = kRunSums / count / kRun * kRun;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      InputRow* last = table.as<InputRow>();
      geometry.for_each_input_row(geometry.line(line), [&](int64_t tap, int64_t pixel) {
        for (int32_t i = 0; i < call.inputs; ++i)
          *last++ = {call.images.bytes.row(pixel), i, (tap * call.inputs + i) * kPanelWidth};
      });
      run.rows = {table.as<InputRow>(), last};
      const int64_t begin = std::max<int64_t>(call.pixels.begin - line * width, 0);
      const int64_t end = std::min(call.pixels.end - line * width, width);
      for (int64_t phase = begin; phase < begin + run.step; ++phase) {
        int64_t left = run.step == 1 ? end - phase : ceil_div(end - phase, run.step);
        for (run.first = phase; left > 0; run.first += longest * run.step, left -= longest) {
          const int64_t pixel = line * width + run.first - call.pixels.begin;
          run.count = std::min(longest, left);
          meter.add(call.weights.depth() * run.count);
          finish_run(convolve, run, call.epilogue.from(pixel, channel).every(run.step));
        }
      }
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

bool is_small_group(int64_t groups, int64_t inputs, int64_t outputs) {
  return outputs > 0 && UNBENT_DISPATCH(is_small_group)(groups, inputs, outputs);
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
  const Interval lines{call.pixels.begin / geometry.x.output, ceil_div(call.pixels.end, geometry.x.output)};
  if (call.pixels.size() >= kPixelsPerThread * pool.size() && lines.size() >= kFewestLines * pool.size()) {
    const int64_t grain =
        std::max(kFewestLines, kWorkPerTask / (geometry.x.output * channels * call.weights.depth()));
    pool.for_ranges(lines.size(), grain, [&](int64_t begin, int64_t end) {
      convolve({lines.begin + begin, lines.begin + end}, {0, channels});
    });
    return;
  }
  const int64_t width = Float32Weights::panel_width();
  const int64_t grain =
      std::max<int64_t>(4, kWorkPerTask / (call.pixels.size() * width * call.weights.depth()));
  pool.for_ranges(ceil_div(channels, width), grain, [&](int64_t begin, int64_t end) {
    convolve(lines, {begin * width, std::min(end * width, channels)});
  });
}

}  // namespace unbent::kernels
#endif
