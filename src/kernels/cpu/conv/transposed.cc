#include "kernels/cpu/conv/transposed.h"

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/product/product.h"

namespace unbent::kernels {
namespace {

/// Calls visit(input index, tap) for each pair that adds to this output index.
template <class Visit>
void for_each_source(const WindowAxis& axis, int64_t index, Visit visit) {
  const int64_t reach = (axis.size - 1) * axis.dilation;
  const int64_t padded = index + axis.pad_before;
  for (int64_t input = padded > reach ? ceil_div(padded - reach, axis.stride) : 0;
       input < axis.input && input * axis.stride <= padded; ++input) {
    const int64_t distance = padded - input * axis.stride;
    if (distance % axis.dilation == 0) visit(input, distance / axis.dilation);
  }
}

/// The inputs that may add to these outputs.
Interval sources_of(const WindowAxis& axis, Interval outputs) {
  const int64_t reach = (axis.size - 1) * axis.dilation;
  return steps_within(reach - axis.pad_before - outputs.begin, axis.stride, axis.input,
                      outputs.size() + reach);
}

/// Adds each row, times `factors` if there are any.
void add_rows(Rows from, const float* factors, int64_t rows, int64_t count, OutputRows to) {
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
    for (int64_t k = 0; k < x.size; ++k) {
      const Interval inputs =
          steps_within(x.position(0, k) - outputs.begin, x.stride, x.input, outputs.size());
      if (inputs.size() == 0) continue;
      const int64_t tap = first_tap + k;
      add_rows(sources.from(first_pixel + inputs.begin - first_input,
                            factors.data != nullptr ? 0 : tap * channels),
               factors.from(tap, 0).data, inputs.size(), channels,
               {sums + (x.position(inputs.begin, k) - outputs.begin) * channels, x.stride * channels});
    }
  }

  void gather(Interval pixels, const Epilogue& epilogue) const {
    constexpr int64_t kFloatsInCache = 4096;
    const WindowAxis& y = geometry.y;
    const WindowAxis& x = geometry.x;
    const int64_t longest = ceil_div(kFloatsInCache, channels);
    const Scratch scratch(longest * channels * sizeof(float));
    const OutputRows sums{scratch.as<float>(), channels};
    WorkMeter meter;
    for (int64_t pixel = pixels.begin, count = 0; pixel < pixels.end; pixel += count) {
      const Line line = geometry.line(pixel / x.output);
      const int64_t first = pixel % x.output;
      count = std::min({longest, x.output - first, pixels.end - pixel});
      std::fill_n(sums.data, count * channels, 0.0F);
      for_each_source(geometry.z, line.z, [&](int64_t slice, int64_t i) {
        for_each_source(y, line.y, [&](int64_t row, int64_t j) {
          meter.add(x.size);
          add_input_row((slice * y.input + row) * x.input, (i * y.size + j) * x.size, {first, first + count},
                        sums.data);
        });
      });
      if (epilogue.bias != nullptr) add_rows({epilogue.bias, 0}, nullptr, count, channels, sums);
      finish_rows(epilogue.from(pixel, 0), sums, count, channels);
    }
  }

  void gather(Interval pixels, const Epilogue& epilogue, ThreadPool& pool) const {
    pool.for_ranges(pixels.size(), 4096 / channels + 1, [&](int64_t begin, int64_t end) {
      gather({pixels.begin + begin, pixels.begin + end}, epilogue);
    });
  }
};

/// One group of one image, in bands along its outermost axis so that the products stay in cache.
void convolve_image(Rows pixels, const Geometry& geometry, const PackedWeights& weights,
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
    multiply(LeftOperand::of(pixels.from(inputs.begin * inner_inputs, 0), rows), weights,
             {.out = OutputRows{products.as<float>(), columns}}, pool);
    const Band band{geometry, {products.as<float>(), columns}, {}, inputs.begin * inner_inputs, channels};
    band.gather({outputs.begin * inner_outputs, outputs.end * inner_outputs}, epilogue, pool);
  }
}

}  // namespace

TransposedConvolution::TransposedConvolution(const Filter& filter, const float* scales, const Shortcuts& shortcuts, ThreadPool& pool)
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
    weights_.push_back(pack_floats({write, filter.inputs, columns}, shortcuts, pool));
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
  // A lone task leaves the pool's threads to its own steps.
  pool.for_each(geometry.batch * filter_.groups, [&](int64_t task) {
    const int64_t image = task / filter_.groups;
    const int64_t group = task % filter_.groups;
    const int64_t column = group * filter_.outputs;
    convolve_image(pixels.from(image * inputs, group * filter_.inputs), geometry, *weights_[group],
                   epilogue.from(image * outputs, column), pool);
  });
}

}  // namespace unbent::kernels
