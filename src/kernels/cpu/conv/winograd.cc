#include "kernels/cpu/conv/winograd.h"

#include <bit>
#include <utility>

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/product/partition.h"
#include "kernels/cpu/product/resolution.h"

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

/// The largest size of an element over the channels of some pixels, or NaN.
template <size_t kCount>
HWY_INLINE float size_of_pixels(const WinogradCall& call, const std::array<const float*, kCount>& pixels) {
  // As integers, magnitudes keep their order and NaN is above all.
  const auto bits = [](Floats x) HWY_ATTR { return hn::BitCast(IntTag(), x); };
  Ints largest = hn::Zero(IntTag());
  for (int64_t channel = 0; channel < call.channels; channel += kFloatLanes) {
    Ints own = bits(hn::Abs(load_floats(pixels[0] + channel)));
    UNBENT_UNROLLED for (size_t i = 1; i < kCount; ++i) own =
        hn::Max(own, bits(hn::Abs(load_floats(pixels[i] + channel))));
    largest =
        hn::Max(largest, bits(hn::Abs(hn::BitCast(FloatTag(), own) * load_floats(call.gains + channel))));
  }
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(IntTag(), largest)));
}

/// The two middle places of a square along an axis, one of which lies in each window. Past the image's end
/// they move back as far as the last output's window allows.
template <int kSide>
std::array<int64_t, 2> middle_of(const WindowAxis& axis, int64_t first_output) {
  const int64_t last = std::max(axis.input + axis.pad_before, axis.output) - 1 - first_output;
  return {std::min<int64_t>(kSide / 2, last), std::min<int64_t>(kSide / 2 + 1, last)};
}

/// The four corner cells between them hold every pixel, and each window holds one of the four middle pixels.
template <int kSide>
bool is_resolved(const WinogradCall& call, const Square& square, const float* const* pixels,
                 OutputRows cells) {
  constexpr int kSpan = kSide + 2;
  constexpr float kFarFromOverflow = 1e30F;
  const float mix = size_of_pixels<4>(call, {cells.row(0), cells.row(kSpan - 1),
                                             cells.row(kSpan * (kSpan - 1)), cells.row(kSpan * kSpan - 1)});
  bool resolved = mix < kFarFromOverflow;
  for (const int64_t row : middle_of<kSide>(call.geometry.y, square.y)) {
    for (const int64_t column : middle_of<kSide>(call.geometry.x, square.x))
      resolved &= size_of_pixels<1>(call, {pixels[row * kSpan + column]}) >= faintest_resolved(mix);
  }
  return resolved;
}

/// Tells whether the cells resolve every window of the square.
template <int kSide>
bool transform_input(const WinogradCall& call, const Square& square, const float* zeros, OutputRows cells) {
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
  return is_resolved<kSide>(call, square, pixels, cells);
}

/// Turns a panel's cells into pixels.
template <int kSide>
void transform_output(const float* cells, const float* bias, float* pixels) {
  for (int64_t lane = 0; lane < kPanelWidth; lane += kFloatLanes) {
    const Floats added = load_floats(bias + lane);
    transform_square<kSide + 2, kSide, Transforms<kSide>::output>(
        [&](int cell) HWY_ATTR { return load_floats(cells + cell * kPanelWidth + lane); },
        [&](int pixel, Floats value)
            HWY_ATTR { store_floats(value + added, pixels + pixel * kPanelWidth + lane); });
  }
}

HWY_INLINE void store_pixels(const WinogradCall& call, float* sums, Interval pixels, Interval columns) {
  const Epilogue& epilogue = call.epilogue;
  if (!epilogue.is_simple() || columns.size() < kPanelWidth) {
    return finish_rows(epilogue.from(pixels.begin, columns.begin), {sums, kPanelWidth}, pixels.size(),
                       columns.size());
  }
  const OutputRows out = epilogue.out.floats().from(pixels.begin, columns.begin);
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

/// Calls visit(row, pixels) for each row of the outputs of `count` squares side by side.
template <int kSide, class Visit>
HWY_INLINE void for_each_row(const Geometry& geometry, const Square& square, int64_t count, Visit visit) {
  const int64_t height = geometry.y.output;
  const int64_t width = geometry.x.output;
  for (int64_t row = 0; row < std::min<int64_t>(kSide, height - square.y); ++row) {
    const int64_t first = (square.image * height + square.y + row) * width + square.x;
    visit(row, Interval{first, first + std::min(count * kSide, width - square.x)});
  }
}

template <int kSide>
void finish_square(const WinogradCall& call, const Square& square, const float* cells, const float* bias,
                   Interval columns) {
  HWY_ALIGN float sums[kSide * kSide * kPanelWidth];
  transform_output<kSide>(cells, bias, sums);
  for_each_row<kSide>(call.geometry, square, 1, [&](int64_t row, Interval pixels) HWY_ATTR {
    store_pixels(call, sums + row * kSide * kPanelWidth, pixels, columns);
  });
}

/// Transforms the inputs of the squares that can be resolved, lists those, and returns their number. The
/// others are computed directly, neighbours together.
template <int kSide>
int64_t take_squares(const WinogradCall& call, Interval range, Interval columns, const float* zeros,
                     OutputRows cells, Square* taken) {
  const int64_t across = ceil_div(call.geometry.x.output, kSide);
  const int64_t down = ceil_div(call.geometry.y.output, kSide);
  const auto square_at = [&](int64_t index) {
    return Square{index / across / down, index / across % down * kSide, index % across * kSide};
  };
  int64_t count = 0;
  Interval refused{range.begin, range.begin};
  for (int64_t index = range.begin; index < range.end; ++index) {
    taken[count] = square_at(index);
    const bool resolved =
        transform_input<kSide>(call, taken[count], zeros, cells.from(0, count * call.channels));
    resolved ? ++count : ++refused.end;
    if (!resolved && (index + 1) % across != 0 && index + 1 < range.end) continue;
    if (refused.size() > 0) {
      for_each_row<kSide>(call.geometry, square_at(refused.begin), refused.size(),
                          [&](int64_t /*row*/, Interval pixels) { call.directly(pixels, columns); });
    }
    refused = {index + 1, index + 1};
  }
  return count;
}

template <int kSide>
void convolve_squares_of(const WinogradCall& call, Interval range, Interval columns) {
  constexpr int kCells = (kSide + 2) * (kSide + 2);
  // An odd number of cache lines between cells spreads them over the cache's sets.
  constexpr int64_t kLine = kAlignment / sizeof(float);
  constexpr int64_t kProductStride = (kCells + 1) * kPanelWidth;
  const int64_t most = range.size();
  const int64_t channels = call.channels;
  const int64_t cell_stride = round_up(most * channels, 2 * kLine) + kLine;
  const Scratch places(most * sizeof(Square));
  const Scratch memory((kCells * cell_stride + most * kProductStride + channels) * sizeof(float));
  auto* squares = places.as<Square>();
  auto* inputs = memory.as<float>();
  float* products = inputs + kCells * cell_stride;
  float* zeros = products + most * kProductStride;
  std::fill_n(zeros, channels, 0.0F);
  const int64_t count = take_squares<kSide>(call, range, columns, zeros, {inputs, cell_stride}, squares);
  if (count == 0) return;

  const Tile& tile = float_tile(count);
  const Heights heights(count, tile.rows);
  Strip strip{.depth = channels};
  for (int64_t column = columns.begin; column < columns.end; column += kPanelWidth) {
    if (call.fresh)
      multiply_fresh({inputs, cell_stride}, count, channels, call.weights.floats(column),
                     {products, kProductStride});
    const std::byte* next = call.weights.panel(column);
    for (int cell = 0; cell < kCells && !call.fresh; ++cell) {
      strip.a = as_bytes(Rows{inputs + cell * cell_stride, channels});
      strip.panel = std::exchange(next, next + channels * kPanelWidth * kWordBytes);
      strip.to = {products + cell * kPanelWidth, kProductStride};
      strip.written_next = as_bytes(strip.to);
      tile.fetch_meanwhile(next, heights, strip);
      tile.multiply(heights, strip);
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

Float32Weights winograd_weights(int side, const Float32Weights& weights, ThreadPool& pool) {
  const int64_t channels = weights.depth() / 9;
  const auto write = [&](int64_t first, int64_t /*count*/, OutputRows panel) {
    UNBENT_DISPATCH(transform_weights)(side, weights.floats(first), channels, panel.data);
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
  return Float32Weights::panel_width() >= 32 && squares >= 4 && squares <= kSquaresPerTask &&
         inputs * outputs >= 128 * 128 && geometry.pixels() >= 9 * squares;
}

void winograd(const WinogradCall& call, ThreadPool& pool) {
  const int64_t per_task = call.side == 4 ? kSquaresPerTask : 2 * kSquaresPerTask;
  const int64_t depth = (call.side + 2) * (call.side + 2) * call.channels;
  const Partition partition({.rows = count_squares(call.side, call.geometry),
                             .depth = depth,
                             .columns = call.weights.columns(),
                             .tile_rows = float_tile().rows,
                             .tile_columns = float_tile().columns,
                             .fewest_rows = per_task / 2 + 1,
                             .most_rows = per_task,
                             .row_bytes = depth * kWordBytes,
                             .prepares_rows = true},
                            pool.size());
  pool.for_each(partition.tasks(), [&](int64_t task) {
    const Share share = partition[task];
    UNBENT_DISPATCH(convolve_squares)(call, share.rows, share.columns);
  });
}

}  // namespace unbent::kernels
#endif
