#include "kernels/cpu/conv/transposed.h"

#include "base/memory.h"
#include "kernels/cpu/gemm/gemm.h"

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

void add_to(const float* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kQuad <= count; i += kQuad) store_quad(load_quad(to + i) + load_quad(from + i), to + i);
  for (; i < count; ++i) to[i] += from[i];
}

/// A stretch of one image's output, with the products of the input pixels that reach it.
struct Band {
  const Geometry& geometry;
  /// Each is [taps, channels]; row 0 belongs to `first_input`.
  Rows products;
  int64_t first_input;
  int64_t channels;

  void add_pixel(int64_t pixel, float* sums) const {
    const WindowAxis& y = geometry.y;
    const WindowAxis& x = geometry.x;
    const Line line = geometry.line(pixel / x.output);
    for_each_source(geometry.z, line.z, [&](int64_t slice, int64_t i) {
      for_each_source(y, line.y, [&](int64_t row, int64_t j) {
        for_each_source(x, pixel % x.output, [&](int64_t column, int64_t k) {
          const int64_t input = (slice * y.input + row) * x.input + column - first_input;
          add_to(products.row(input) + ((i * y.size + j) * x.size + k) * channels, channels, sums);
        });
      });
    });
  }

  void gather(Interval pixels, const Epilogue& epilogue, OutputRows out) const {
    const Scratch scratch(channels * sizeof(float));
    auto* sums = scratch.as<float>();
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      epilogue.bias != nullptr ? std::copy_n(epilogue.bias, channels, sums)
                               : std::fill_n(sums, channels, 0.0F);
      add_pixel(pixel, sums);
      finish_rows(epilogue.from(pixel, 0), {sums, 0}, 1, channels, out.from(pixel, 0));
    }
  }
};

/// One group of one image, in bands along its outermost axis so that the products stay in cache.
void convolve_image(Rows pixels, const Geometry& geometry, const PackedMatrix& weights,
                    const Epilogue& epilogue, OutputRows out, ThreadPool& pool) {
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
    const Interval outputs{first, std::min(first + step, outer->output)};
    const Interval inputs = sources_of(*outer, outputs);
    const int64_t rows = inputs.size() * inner_inputs;
    const Scratch products(rows * columns * sizeof(float));
    gemm(pixels.from(inputs.begin * inner_inputs, 0), rows, weights, {}, {products.as<float>(), columns},
         pool);
    const Band band{geometry, {products.as<float>(), columns}, inputs.begin * inner_inputs, channels};
    pool.for_ranges(outputs.size() * inner_outputs, 4096 / channels + 1, [&](int64_t begin, int64_t end) {
      band.gather({first * inner_outputs + begin, first * inner_outputs + end}, epilogue, out);
    });
  }
}

}  // namespace

TransposedConvolution::TransposedConvolution(const Filter& filter, const float* scales, ThreadPool& pool)
    : filter_(filter) {
  const int64_t width = panel_width();
  const int64_t columns = filter.taps * filter.outputs;
  for (int64_t group = 0; columns > 0 && group < filter.groups; ++group) {
    const auto write = [&](int64_t first, int64_t count, float* panel) {
      std::fill_n(panel, filter.inputs * width, 0.0F);
      for (int64_t j = 0; j < count; ++j) {
        const int64_t channel = (first + j) % filter.outputs;
        const float scale = scales != nullptr ? scales[group * filter.outputs + channel] : 1.0F;
        const int64_t start =
            group * filter.inputs * columns + channel * filter.taps + (first + j) / filter.outputs;
        for (int64_t i = 0; i < filter.inputs; ++i)
          panel[i * width + j] = filter.weights[start + i * columns] * scale;
      }
    };
    weights_.emplace_back(write, filter.inputs, columns, pool);
  }
  filter_.weights = nullptr;
}

void TransposedConvolution::run(const float* images, const Geometry& geometry, const Epilogue& epilogue,
                                OutputRows out, ThreadPool& pool) const {
  if (geometry.pixels() == 0 || weights_.empty()) return;
  const Rows pixels{images, filter_.groups * filter_.inputs};
  const int64_t inputs = geometry.z.input * geometry.y.input * geometry.x.input;
  const int64_t outputs = geometry.pixels() / geometry.batch;
  // A lone task leaves the pool's threads to its own steps.
  pool.for_each(geometry.batch * filter_.groups, [&](int64_t task) {
    const int64_t image = task / filter_.groups;
    const int64_t group = task % filter_.groups;
    const int64_t column = group * filter_.outputs;
    convolve_image(pixels.from(image * inputs, group * filter_.inputs), geometry, weights_[group],
                   epilogue.from(image * outputs, column), out.from(image * outputs, column), pool);
  });
}

}  // namespace unbent::kernels
