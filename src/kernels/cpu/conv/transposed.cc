#include "kernels/cpu/conv/transposed.h"

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/conv/sources.h"
#include "kernels/cpu/product/product.h"

namespace unbent::kernels {
namespace {

/// The inputs that may add to these outputs.
Interval sources_of(const WindowAxis& axis, Interval outputs) {
  const int64_t reach = (axis.size - 1) * axis.dilation;
  return steps_within(reach - axis.pad_before - outputs.begin, axis.stride, axis.input,
                      outputs.size() + reach);
}

/// Adds each row, times `factors` if there are any.
void add_rows(Rows from, const float* factors, int64_t rows, int64_t count, OutputRows to) {
  if (factors == nullptr && from.stride == count && to.stride == count) count *= std::exchange(rows, 1);
  if (factors == nullptr && count < kQuad) {
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t row = 0; row < rows; ++row) to.row(row)[i] += from.row(row)[i];
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    const float* added = from.row(row);
    float* sums = to.row(row);
    int64_t i = 0;
    for (; i + kQuad <= count; i += kQuad) {
      const Quad value =
          factors != nullptr ? load_quad(added + i) * load_quad(factors + i) : load_quad(added + i);
      store_quad(load_quad(sums + i) + value, sums + i);
    }
    for (; i < count; ++i) sums[i] += factors != nullptr ? added[i] * factors[i] : added[i];
  }
}

/// A stretch of one image's output, with what the input pixels that reach it add.
struct Band {
  const Geometry& geometry;
  /// Row 0 belongs to `first_input`. Each row is [taps, channels], or else [channels] to be multiplied by
  /// a tap's row of `factors`.
  Rows sources;
  Rows factors;
  int64_t first_input;
  int64_t channels;

  void add_input_row(int64_t first_pixel, int64_t first_tap, Interval outputs, float* sums) const {
    const WindowAxis& x = geometry.x;
    const auto reaching = [&](int64_t k) {
      return steps_within(x.position(0, k) - outputs.begin, x.stride, x.input, outputs.size());
    };
    const auto add = [&](Interval inputs, int64_t k, int64_t taps) {
      if (inputs.size() <= 0) return;
      const int64_t tap = first_tap + k;
      add_rows(sources.from(first_pixel + inputs.begin - first_input,
                            factors.data != nullptr ? 0 : tap * channels),
               factors.from(tap, 0).data, inputs.size(), taps * channels,
               {sums + (x.position(inputs.begin, k) - outputs.begin) * channels, x.stride * channels});
    };
    // A stride of taps lie side by side in the output too, which fills vectors however few the channels.
    const int64_t together = x.dilation == 1 && factors.data == nullptr ? x.stride : 1;
    for (int64_t k = 0; k < x.size; k += together) {
      const int64_t taps = std::min(together, x.size - k);
      const Interval whole{reaching(k).begin, std::max(reaching(k + taps - 1).end, reaching(k).begin)};
      add(whole, k, taps);
      for (int64_t tap = k; taps > 1 && tap < k + taps; ++tap) {
        const Interval own = reaching(tap);
        add({own.begin, std::min(own.end, whole.begin)}, tap, 1);
        add({whole.end, own.end}, tap, 1);
      }
    }
  }

  void gather(Interval pixels, const Epilogue& epilogue) const {
    constexpr int64_t kFloatsInCache = 4096;
    const WindowAxis& x = geometry.x;
    const int64_t longest = std::min({ceil_div(kFloatsInCache, channels), x.output, pixels.size()});
    const Scratch scratch(2 * longest * channels * sizeof(float));
    const OutputRows sums{scratch.as<float>(), channels};
    const OutputRows biases = sums.from(longest, 0);
    if (epilogue.bias != nullptr) copy_matrix({epilogue.bias, 0}, longest, channels, biases);
    WorkMeter meter;
    for (int64_t pixel = pixels.begin, count = 0; pixel < pixels.end; pixel += count) {
      const Line line = geometry.line(pixel / x.output);
      const int64_t first = pixel % x.output;
      count = std::min({longest, x.output - first, pixels.end - pixel});
      std::fill_n(sums.data, count * channels, 0.0F);
      for_each_source_row(geometry, line, [&](int64_t tap, int64_t input) {
        meter.add(x.size);
        add_input_row(input, tap, {first, first + count}, sums.data);
      });
      if (epilogue.bias != nullptr) add_rows({biases.data, channels}, nullptr, count, channels, sums);
      finish_rows(epilogue.from(pixel, 0), sums, count, channels);
    }
  }

  void gather(Interval pixels, const Epilogue& epilogue, ThreadPool& pool) const {
    pool.for_ranges(pixels.size(), 16384 / channels + 1, [&](int64_t begin, int64_t end) {
      gather({pixels.begin + begin, pixels.begin + end}, epilogue);
    });
  }
};

LeftOperand some_of(LeftOperand pixels, int64_t first, int64_t count) {
  pixels.bytes = pixels.bytes.from(first, 0);
  pixels.rows = count;
  return pixels;
}

/// Whether each output has one tap of one input.
bool tiles_the_output(const WindowAxis& axis) {
  return axis.size == axis.stride && axis.dilation == 1 && axis.pad_before == 0 &&
         axis.output == axis.input * axis.size;
}

/// For such windows: each product goes straight to its place.
void spread_pixels(const LeftOperand& pixels, const Geometry& geometry, const PackedWeights& weights,
                   const Epilogue& epilogue, ThreadPool& pool) {
  constexpr int64_t kPixelsInTask = 96;
  const WindowAxis& x = geometry.x;
  const WindowAxis& y = geometry.y;
  const int64_t columns = weights.columns();
  const int64_t channels = columns / geometry.taps();
  const Scratch bias(columns * sizeof(float));
  for (int64_t tap = 0; epilogue.bias != nullptr && tap < geometry.taps(); ++tap)
    std::copy_n(epilogue.bias, channels, bias.as<float>() + tap * channels);
  const int64_t count = geometry.pixels() / geometry.taps();
  const int64_t tasks =
      count < pool.size() * kPixelsInTask / 2 ? 1 : round_up(ceil_div(count, kPixelsInTask), pool.size());
  // A lone task leaves the pool's threads to its product.
  pool.for_each(tasks, [&](int64_t task) {
    const Interval inputs{count * task / tasks, count * (task + 1) / tasks};
    const Scratch memory(inputs.size() * columns * sizeof(float));
    const OutputRows products{memory.as<float>(), columns};
    multiply(some_of(pixels, inputs.begin, inputs.size()), weights,
             {.bias = epilogue.bias != nullptr ? bias.as<float>() : nullptr, .out = products},
             tasks == 1 ? pool : ThreadPool::serial());
    for (int64_t pixel = inputs.begin, run = 0; pixel < inputs.end; pixel += run) {
      const int64_t line = pixel / x.input;
      run = std::min(inputs.end, (line + 1) * x.input) - pixel;
      for (int64_t tap = 0; tap < geometry.taps(); ++tap) {
        const int64_t slice = line / y.input * geometry.z.size + tap / x.size / y.size;
        const int64_t row = slice * y.output + y.position(line % y.input, tap / x.size % y.size);
        finish_rows(
            epilogue.from(row * x.output + x.position(pixel % x.input, tap % x.size), 0).every(x.size),
            products.from(pixel - inputs.begin, tap * channels), run, channels);
      }
    }
  });
}

/// One image, in bands along its outermost axis so that the products stay in cache.
void convolve_image(const LeftOperand& pixels, const Geometry& geometry, const PackedWeights& weights,
                    const Epilogue& epilogue, ThreadPool& pool) {
  constexpr int64_t kProductFloats = 1 << 20;
  const auto is_flat = [](const WindowAxis& axis) { return axis.input == 1 && axis.output == 1; };
  const WindowAxis* outer = &geometry.x;
  int64_t inner_inputs = 1;
  int64_t inner_outputs = 1;
  for (const WindowAxis* axis : {&geometry.y, &geometry.z}) {
    if (is_flat(*axis) && is_flat(geometry.z)) break;
    inner_inputs *= outer->input;
    inner_outputs *= outer->output;
    outer = axis;
  }
  const int64_t columns = weights.columns();
  const int64_t channels = columns / geometry.taps();
  const int64_t overlap = (outer->size - 1) * outer->dilation;
  const int64_t step =
      std::max(8 * overlap, (kProductFloats / (inner_inputs * columns + 1) + 1) * outer->stride);
  for (int64_t first = 0; first < outer->output; first += step) {
    if (first > 0) poll_cancellation();
    const Interval outputs{first, std::min(first + step, outer->output)};
    const Interval inputs = sources_of(*outer, outputs);
    const int64_t rows = inputs.size() * inner_inputs;
    const Scratch products(rows * columns * sizeof(float));
    multiply(some_of(pixels, inputs.begin * inner_inputs, rows), weights,
             {.out = OutputRows{products.as<float>(), columns}}, pool);
    const Band band{geometry, {products.as<float>(), columns}, {}, inputs.begin * inner_inputs, channels};
    band.gather({outputs.begin * inner_outputs, outputs.end * inner_outputs}, epilogue, pool);
  }
}

}  // namespace

void convolve_transposed(const LeftOperand& pixels, const Geometry& geometry, const PackedWeights& weights,
                         const Epilogue& epilogue, ThreadPool& pool) {
  if (geometry.pixels() == 0) return;
  constexpr int64_t kFewChannels = 8;
  if (tiles_the_output(geometry.z) && tiles_the_output(geometry.y) && tiles_the_output(geometry.x) &&
      weights.columns() >= kFewChannels * geometry.taps()) {
    return spread_pixels(pixels, geometry, weights, epilogue, pool);
  }
  const int64_t inputs = geometry.z.input * geometry.y.input * geometry.x.input;
  // A lone task leaves the pool's threads to its own steps.
  pool.for_each(geometry.batch, [&](int64_t image) {
    convolve_image(some_of(pixels, image * inputs, inputs), geometry, weights,
                   epilogue.from(image * geometry.pixels() / geometry.batch, 0), pool);
  });
}

TransposedConvolution::TransposedConvolution(const Filter& filter, const float* scales,
                                             const Shortcuts& shortcuts, ThreadPool& pool)
    : filter_(filter) {
  filter_.weights = nullptr;
  if (filter.inputs == 1 && filter.outputs == 1) {
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      for (int64_t c = 0; c < filter.groups; ++c)
        factors_.push_back(filter.weights[c * filter.taps + tap] * (scales != nullptr ? scales[c] : 1.0F));
    }
    return;
  }
  const int64_t columns = filter.taps * filter.outputs;
  std::optional<PlainColumns> asked;
  const auto plain_columns = [&] {
    if (!asked) asked.emplace(shortcuts.plain_columns());
    return *asked && (*asked)->empty() ? *asked : std::nullopt;
  };
  for (int64_t group = 0; columns > 0 && group < filter.groups; ++group) {
    const auto write = [&](int64_t first, int64_t count, OutputRows panel) {
      std::fill_n(panel.data, filter.inputs * panel.stride, 0.0F);
      for (int64_t j = 0; j < count; ++j) {
        const int64_t channel = (first + j) % filter.outputs;
        const float scale = scales != nullptr ? scales[group * filter.outputs + channel] : 1.0F;
        const int64_t start =
            group * filter.inputs * columns + channel * filter.taps + (first + j) / filter.outputs;
        for (int64_t i = 0; i < filter.inputs; ++i)
          panel.row(i)[j] = filter.weights[start + i * columns] * scale;
      }
    };
    weights_.push_back(pack_floats({write, filter.inputs, columns}, {shortcuts.half, plain_columns}, pool));
  }
}

void TransposedConvolution::run(const float* images, const Geometry& geometry, const Epilogue& epilogue,
                                ThreadPool& pool) const {
  if (geometry.pixels() == 0 || filter_.outputs == 0) return;
  const Rows pixels{images, filter_.groups * filter_.inputs};
  const int64_t inputs = geometry.z.input * geometry.y.input * geometry.x.input;
  const int64_t outputs = geometry.pixels() / geometry.batch;
  if (!factors_.empty()) {
    pool.for_each(geometry.batch, [&](int64_t image) {
      const Band band{
          geometry, pixels.from(image * inputs, 0), {factors_.data(), filter_.groups}, 0, filter_.groups};
      band.gather({0, outputs}, epilogue.from(image * outputs, 0), pool);
    });
    return;
  }
  pool.for_each(filter_.groups, [&](int64_t group) {
    convolve_transposed(LeftOperand::of(pixels.from(0, group * filter_.inputs), 0), geometry,
                        *weights_[group], epilogue.from(0, group * filter_.outputs), pool);
  });
}

}  // namespace unbent::kernels
