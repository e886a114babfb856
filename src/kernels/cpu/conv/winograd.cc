#include "kernels/cpu/conv/winograd.h"

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/winograd.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/conv/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

template <int kSide>
void transform_panel(const float* panel, int64_t channels, float* to) {
  const int64_t cell_floats = channels * kPanelWidth;
  for (int64_t at = 0; at < cell_floats; at += kFloatLanes) {
    transform_square<3, kSide + 2, Transforms<kSide>::weights>(
        [&](int cell) HWY_ATTR { return load_floats(panel + cell * cell_floats + at); },
        [&](int cell, Floats value) HWY_ATTR { store_floats(value, to + cell * cell_floats + at); });
  }
}

/// Where a square's first output lies.
struct Square {
  int64_t image;
  int64_t y;
  int64_t x;
};

template <int kSide>
void transform_input(const WinogradCall& call, const Square& square, const float* zeros, OutputRows cells) {
  constexpr int kSpan = kSide + 2;
  const Geometry& geometry = call.geometry;
  const float* pixels[kSpan * kSpan];
  for (int row = 0; row < kSpan; ++row) {
    const int64_t y = geometry.y.position(square.y, row);
    const int64_t line = (square.image * geometry.y.input + y) * geometry.x.input;
    for (int column = 0; column < kSpan; ++column) {
      const int64_t x = square.x + column - geometry.x.pad_before;
      const bool inside = y >= 0 && y < geometry.y.input && x >= 0 && x < geometry.x.input;
      pixels[row * kSpan + column] = inside ? call.images + (line + x) * call.channels : zeros;
    }
  }
  for (int64_t channel = 0; channel < call.channels; channel += kFloatLanes) {
    transform_square<kSpan, kSpan, Transforms<kSide>::input>(
        [&](int cell) HWY_ATTR { return load_floats(pixels[cell] + channel); },
        [&](int cell, Floats value) HWY_ATTR { store_floats(value, cells.row(cell) + channel); });
  }
}

/// Turns a panel's cells into pixels, and tells whether all are finite.
template <int kSide>
bool transform_output(const float* cells, const float* bias, float* pixels) {
  Floats zero_or_nan = splat(0);
  for (int64_t lane = 0; lane < kPanelWidth; lane += kFloatLanes) {
    const Floats added = load_floats(bias + lane);
    Floats total = splat(0);
    transform_square<kSide + 2, kSide, Transforms<kSide>::output>(
        [&](int cell) HWY_ATTR { return load_floats(cells + cell * kPanelWidth + lane); },
        [&](int pixel, Floats value) HWY_ATTR {
          total += value;
          store_floats(value + added, pixels + pixel * kPanelWidth + lane);
        });
    zero_or_nan += total * splat(0);
  }
  return hn::AllTrue(FloatTag(), hn::Eq(zero_or_nan, splat(0)));
}

HWY_INLINE void store_pixels(const WinogradCall& call, const float* sums, Interval pixels, Interval columns) {
  const Epilogue& epilogue = call.epilogue;
  const OutputRows out = call.out.from(pixels.begin, columns.begin);
  if (!epilogue.is_simple() || columns.size() < kPanelWidth) {
    return HWY_NAMESPACE::finish_rows(epilogue.from(pixels.begin, columns.begin), {sums, kPanelWidth},
                                      pixels.size(), columns.size(), out);
  }
  const Rows residual = epilogue.residual.from(pixels.begin, columns.begin);
  const Floats low = splat(epilogue.low);
  const Floats high = splat(epilogue.high);
  for (int64_t i = 0; i < pixels.size(); ++i) {
    UNBENT_UNROLLED for (int64_t lane = 0; lane < kPanelWidth; lane += kFloatLanes) {
      Floats value = load_floats(sums + i * kPanelWidth + lane);
      if (residual.data != nullptr) value += load_floats(residual.row(i) + lane);
      store_floats(at_most(at_least(value, low), high), out.row(i) + lane);
    }
  }
}

template <int kSide>
void finish_square(const WinogradCall& call, const Square& square, const float* cells, const float* bias,
                   Interval columns) {
  const int64_t height = call.geometry.y.output;
  const int64_t width = call.geometry.x.output;
  HWY_ALIGN float sums[kSide * kSide * kPanelWidth];
  const bool finite = transform_output<kSide>(cells, bias, sums);
  for (int64_t row = 0; row < std::min<int64_t>(kSide, height - square.y); ++row) {
    const int64_t first = (square.image * height + square.y + row) * width + square.x;
    const Interval pixels{first, first + std::min<int64_t>(kSide, width - square.x)};
    finite ? store_pixels(call, sums + row * kSide * kPanelWidth, pixels, columns)
           : call.directly(pixels, columns);
  }
}

template <int kSide>
void convolve_squares_of(const WinogradCall& call, Interval range, Interval columns) {
  constexpr int kCells = (kSide + 2) * (kSide + 2);
  // An odd number of cache lines between cells spreads them over the cache's sets.
  constexpr int64_t kLine = kAlignment / sizeof(float);
  constexpr int64_t kProductStride = (kCells + 1) * kPanelWidth;
  const int64_t count = range.size();
  const int64_t channels = call.channels;
  const int64_t cell_stride = round_up(count * channels, 2 * kLine) + kLine;
  const Scratch places(count * sizeof(Square));
  const Scratch memory((kCells * cell_stride + count * kProductStride + channels) * sizeof(float));
  auto* squares = places.as<Square>();
  auto* inputs = memory.as<float>();
  float* products = inputs + kCells * cell_stride;
  float* zeros = products + count * kProductStride;
  std::fill_n(zeros, channels, 0.0F);

  const int64_t across = ceil_div(call.geometry.x.output, kSide);
  const int64_t down = ceil_div(call.geometry.y.output, kSide);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = range.begin + i;
    squares[i] = {index / across / down, index / across % down * kSide, index % across * kSide};
    transform_input<kSide>(call, squares[i], zeros, {inputs + i * channels, cell_stride});
  }

  Block block{.rows = count,
              .depth = channels,
              .columns = kPanelWidth,
              .next_panel = call.weights.panel(columns.begin)};
  for (int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
    if (call.fresh)
      multiply_fresh({inputs, cell_stride}, count, channels, call.weights.panel(column),
                     {products, kProductStride});
    for (int cell = 0; cell < kCells && !call.fresh; ++cell) {
      block.a = {inputs + cell * cell_stride, channels};
      block.panels = block.next_panel;
      block.next_panel += channels * kPanelWidth;
      block.out = {products + cell * kPanelWidth, kProductStride};
      multiply_block(block);
    }
    const Interval panel{column, std::min(column + kPanelWidth, columns.end)};
    float bias[kPanelWidth] = {};
    if (call.epilogue.bias != nullptr) std::copy_n(call.epilogue.bias + column, panel.size(), bias);
    for (int64_t i = 0; i < count; ++i)
      finish_square<kSide>(call, squares[i], products + i * kProductStride, bias, panel);
  }
}

}  // namespace

void transform_weights(int side, const float* panel, int64_t channels, float* to) {
  (side == 2 ? transform_panel<2> : transform_panel<4>)(panel, channels, to);
}

void convolve_squares(const WinogradCall& call, Interval squares, Interval columns) {
  (call.side == 2 ? convolve_squares_of<2> : convolve_squares_of<4>)(call, squares, columns);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

/// Enough to pay for reading the weights, and few enough that their cells stay in cache.
constexpr int64_t kSquaresPerTask = 30;

int64_t count_squares(int side, const Geometry& geometry) {
  return geometry.batch * ceil_div(geometry.y.output, side) * ceil_div(geometry.x.output, side);
}

}  // namespace

PackedMatrix winograd_weights(int side, const PackedMatrix& weights, ThreadPool& pool) {
  const int64_t channels = weights.depth() / 9;
  const auto write = [&](int64_t first, int64_t /*count*/, float* panel) {
    UNBENT_DISPATCH(transform_weights)(side, weights.panel(first), channels, panel);
  };
  return {write, channels * (side + 2) * (side + 2), weights.columns(), pool};
}

double winograd_cost(int side, const Geometry& geometry, int64_t inputs, int64_t outputs) {
  // In products with one weight: fetching it from memory, and transforming one cell of one channel.
  constexpr double kFetch = 16;
  constexpr double kTransform = 12;
  const auto squares = static_cast<double>(count_squares(side, geometry));
  const double transforms =
      kTransform / static_cast<double>(inputs) + kTransform / static_cast<double>(outputs);
  return (side + 2) * (side + 2) * (std::max(squares, kFetch) + squares * transforms);
}

bool favours_fresh_weights(const Geometry& geometry, int64_t inputs, int64_t outputs) {
  // With fewer squares the transform costs more than it saves. With more, with few weights or with narrower
  // vectors, fetching stored ones is hidden behind their products.
  const int64_t squares = count_squares(4, geometry);
  return panel_width() >= 32 && squares >= 4 && squares <= kSquaresPerTask && inputs * outputs >= 128 * 128 &&
         geometry.pixels() >= 9 * squares;
}

void winograd(const WinogradCall& call, ThreadPool& pool) {
  const int64_t per_task = call.side == 4 ? kSquaresPerTask : 2 * kSquaresPerTask;
  const int64_t squares = count_squares(call.side, call.geometry);
  const int64_t width = panel_width();
  const int64_t panels = ceil_div(call.weights.columns(), width);
  int64_t square_parts = ceil_div(squares, per_task);
  int64_t column_parts = 1;
  if (square_parts >= pool.size()) {
    square_parts = round_up(square_parts, pool.size());
  } else {
    column_parts = std::min(pool.size() / square_parts, panels);
  }
  pool.for_each(square_parts * column_parts, [&](int64_t task) {
    const int64_t i = task % square_parts;
    const int64_t j = task / square_parts;
    const Interval columns{panels * j / column_parts * width,
                           std::min(panels * (j + 1) / column_parts * width, call.weights.columns())};
    UNBENT_DISPATCH(convolve_squares)(call, {squares * i / square_parts, squares * (i + 1) / square_parts},
                                      columns);
  });
}

}  // namespace unbent::kernels
#endif
