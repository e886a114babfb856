#include "kernels/cpu/conv/winograd.h"

#include <bit>
#include <utility>

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/product/formats/choice.h"
#include "kernels/cpu/product/partition.h"
#include "kernels/cpu/product/resolution.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/winograd.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/activation-inl.h"
#include "kernels/cpu/conv/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Where a square's first output lies.
struct Square {
  int64_t image;
  int64_t z;
  int64_t y;
  int64_t x;
};

/// As integers, magnitudes keep their order and NaN is above all.
HWY_INLINE Ints size_of(Floats x) { return as_ints(hn::Abs(x)); }

/// The two middle places of a square along an axis, one of which lies in each window. Past the image's end
/// they move back as far as the last output's window allows.
template <int kSide>
std::array<int64_t, 2> middle_of(const WindowAxis& axis, int64_t first_output) {
  if constexpr (kSide == 1) return {0, 0};
  const int64_t last = std::max(axis.input + axis.pad_before, axis.output) - 1 - first_output;
  return {std::min<int64_t>(kSide / 2, last), std::min<int64_t>(kSide / 2 + 1, last)};
}

/// Turns pixels into cells.
template <int kDown, int kAcross>
class InputTransform {
 public:
  static constexpr int kHeight = Sides::span_of(kDown);
  static constexpr int kWidth = Sides::span_of(kAcross);
  static constexpr int kCells = kHeight * kWidth;

  explicit InputTransform(const WinogradCall& call) : call_(call), zeros_(call.channels * sizeof(float)) {
    std::fill_n(zeros_.as<float>(), call.channels, 0.0F);
    for (int cell = 0; cell < kCells; ++cell)
      inner_offsets_[cell] =
          (cell / kWidth * call.geometry.x.input + cell % kWidth) * call.channels * kWordBytes;
  }

  /// Tells whether the cells resolve every window of the square. The four corner cells between them hold
  /// every pixel, and each window holds one of the four middle pixels.
  HWY_NOINLINE HWY_FLATTEN bool run(const Square& square, OutputRows cells) {
    constexpr float kFarFromOverflow = 1e30F;
    const Geometry& geometry = call_.geometry;
    const std::array rows = middle_of<kDown>(geometry.y, square.y);
    const std::array columns = middle_of<kAcross>(geometry.x, square.x);
    Ints mix = splat_int(0);
    Ints middle[4] = {mix, mix, mix, mix};
    const int64_t channels = call_.channels;
    const float* gains = call_.weights.gains.data();
    const auto transform_layer = [&](int64_t z, int64_t y, int64_t x) HWY_ATTR {
      const auto [corner, offsets] = find_pixels(square.image, z, y, x);
      // A last part of a vector overlaps the one before it.
      for (int64_t next = 0; next < channels; next += kFloatLanes) {
        const int64_t channel = std::min(next, channels - kFloatLanes);
        const auto pixel = [first = corner + channel * kWordBytes, offsets = offsets](int64_t cell) HWY_ATTR {
          return load_floats(
              reinterpret_cast<const float*>(first + offsets[cell]));  // NOLINT(*-no-int-to-ptr)
        };
        const OutputRows to{cells.data + channel, cells.stride};
        transform_square<Transforms<kDown>::input, Transforms<kAcross>::input>(
            pixel, [=](int cell, Floats value) HWY_ATTR { store_floats(value, to.row(cell)); });
        const Floats gain = load_floats(gains + channel);
        Ints corners = size_of(load_floats(to.data));
        UNBENT_UNROLLED for (const int cell : {kWidth - 1, kCells - kWidth, kCells - 1}) corners =
            hn::Max(corners, size_of(load_floats(to.row(cell))));
        mix = hn::Max(mix, size_of(as_words(corners) * gain));
        UNBENT_UNROLLED for (int i = 0; i < 4; ++i) middle[i] =
            hn::Max(middle[i], size_of(pixel(rows[i / 2] * kWidth + columns[i % 2]) * gain));
      }
      cells.data += channels;
      gains += channels;
    };
    for (int64_t i = 0; i < geometry.z.size; ++i) {
      for (int64_t j = 0; j < (kDown == 1 ? geometry.y.size : 1); ++j) {
        for (int64_t k = 0; k < (kAcross == 1 ? geometry.x.size : 1); ++k)
          transform_layer(geometry.z.position(square.z, i), geometry.y.position(square.y, j),
                          geometry.x.position(square.x, k));
      }
    }
    const auto largest = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(IntTag(), mix)));
    bool resolved = largest < kFarFromOverflow;
    UNBENT_UNROLLED for (const Ints sizes : middle) resolved &=
        !hn::AllFalse(FloatTag(), hn::Ge(as_words(sizes), splat(faintest_resolved(largest))));
    return resolved;
  }

 private:
  /// An address, and the bytes from there to each pixel of the layer that starts here. Padding is zeros.
  HWY_INLINE std::pair<uintptr_t, const uintptr_t*> find_pixels(int64_t image, int64_t z, int64_t y,
                                                                int64_t x) {
    const Geometry& geometry = call_.geometry;
    const int64_t pixel = ((image * geometry.z.input + z) * geometry.y.input + y) * geometry.x.input + x;
    const uintptr_t corner = reinterpret_cast<uintptr_t>(call_.images) + pixel * call_.channels * kWordBytes;
    const bool has_slice = z >= 0 && z < geometry.z.input;
    if (has_slice && y >= 0 && y + kHeight <= geometry.y.input && x >= 0 && x + kWidth <= geometry.x.input)
      return {corner, inner_offsets_};
    std::ranges::fill(edge_offsets_, reinterpret_cast<uintptr_t>(zeros_.as<float>()) - corner);
    const Interval rows = steps_within(y, 1, has_slice ? kHeight : 0, geometry.y.input);
    const Interval columns = steps_within(x, 1, kWidth, geometry.x.input);
    for (int64_t row = rows.begin; has_slice && row < rows.end; ++row) {
      for (int64_t cell = row * kWidth + columns.begin; cell < row * kWidth + columns.end; ++cell)
        edge_offsets_[cell] = inner_offsets_[cell];
    }
    return {corner, edge_offsets_};
  }

  const WinogradCall& call_;
  Scratch zeros_;
  uintptr_t inner_offsets_[kCells];
  uintptr_t edge_offsets_[kCells];
};

/// Calls visit(row, pixels) for each row of the outputs of `count` squares side by side.
template <int kDown, int kAcross, class Visit>
HWY_INLINE void for_each_row(const Geometry& geometry, const Square& square, int64_t count, Visit visit) {
  const int64_t height = geometry.y.output;
  const int64_t width = geometry.x.output;
  const int64_t top = (square.image * geometry.z.output + square.z) * height + square.y;
  for (int64_t row = 0; row < std::min<int64_t>(kDown, height - square.y); ++row) {
    const int64_t first = (top + row) * width + square.x;
    visit(row, Interval{first, first + std::min(count * kAcross, width - square.x)});
  }
}

/// Applies the residual and the clamp.
HWY_INLINE void store_pixels(const Epilogue& epilogue, Rows sums, Interval pixels, Interval columns) {
  const OutputRows out = epilogue.out.floats().from(pixels.begin, columns.begin);
  const Rows residual = epilogue.residual.from(pixels.begin, columns.begin);
  const Floats low = splat(epilogue.low);
  const Floats high = splat(epilogue.high);
  for (int64_t i = 0; i < pixels.size(); ++i) {
    for_vectors(columns.size(), [&](int64_t lane, auto part) HWY_ATTR {
      Floats value = load_floats(sums.row(i) + lane);
      if (residual.data != nullptr) value += part.load(residual.row(i) + lane);
      part.store(at_most(at_least(value, low), high), out.row(i) + lane);
    });
  }
}

/// Turns the cells of some columns into pixels.
template <int kDown, int kAcross>
HWY_NOINLINE HWY_FLATTEN void finish_square(const WinogradCall& call, const Square& square, Rows cells,
                                            const float* bias, Interval columns) {
  HWY_ALIGN float room[kDown * kAcross * Tile::kMostColumns];
  const OutputRows sums{room, round_up(columns.size(), kFloatLanes)};
  for (int64_t lane = 0; lane < sums.stride; lane += kFloatLanes) {
    const Floats added = load_floats(bias + lane);
    transform_square<Transforms<kDown>::output, Transforms<kAcross>::output>(
        [=](int cell) HWY_ATTR { return load_floats(cells.row(cell) + lane); },
        [=](int pixel, Floats value) HWY_ATTR { store_floats(value + added, sums.row(pixel) + lane); });
  }
  const Epilogue& epilogue = call.epilogue;
  const bool is_rare = epilogue.is_elaborate();
  if (!is_rare && !epilogue.is_simple())
    activate_span(epilogue.activation, room, room, kDown * kAcross * sums.stride);
  for_each_row<kDown, kAcross>(call.geometry, square, 1, [&](int64_t row, Interval pixels) HWY_ATTR {
    if (!is_rare) return store_pixels(epilogue, {sums.row(row * kAcross), sums.stride}, pixels, columns);
    finish_rows(epilogue.from(pixels.begin, columns.begin), sums.from(row * kAcross, 0), pixels.size(),
                columns.size());
  });
}

/// Some squares and some of their columns.
template <int kDown, int kAcross>
class Task {
 public:
  Task(const WinogradCall& call, int64_t most, Interval columns)
      : call_(call),
        columns_(columns),
        depth_(std::ssize(call.weights.gains)),
        first_cell_(call.weights.kind.fresh ? *call.weights.direct : *call.weights.cells[0]),
        method_(first_cell_.method({}, most)),
        row_words_(method_.row_room > 0 ? method_.row_room / kWordBytes : depth_),
        cell_words_(odd_lines(most * row_words_)),
        width_(call.weights.kind.fresh
                   ? kPanelWidth
                   : method_.tile->form_for(std::min(columns.size(), method_.tile->columns)).columns),
        squares_(most * sizeof(Square)),
        inputs_(kCells * cell_words_ * kWordBytes),
        products_(std::max(most * odd_lines(kCells * width_), kCells * odd_lines(depth_)) * kWordBytes) {}

  void run(Interval range) {
    take_squares(range);
    for (int64_t first = columns_.begin; count_ > 0 && first < columns_.end; first += width_) {
      const Interval panel{first, std::min(first + width_, columns_.end)};
      const OutputRows products{products_.as<float>(), odd_lines(kCells * width_)};
      multiply_cells(panel, products);
      float bias[Tile::kMostColumns] = {};
      if (call_.epilogue.bias != nullptr) std::copy_n(call_.epilogue.bias + first, panel.size(), bias);
      for (int64_t i = 0; i < count_; ++i)
        finish_square<kDown, kAcross>(call_, squares_.as<Square>()[i], {products.row(i), width_}, bias,
                                      panel);
    }
  }

 private:
  static constexpr int kCells = InputTransform<kDown, kAcross>::kCells;

  /// A stride of an odd number of cache lines spreads rows over the cache's sets.
  static int64_t odd_lines(int64_t words) {
    constexpr int64_t kLine = kAlignment / kWordBytes;
    return (ceil_div(words, kLine) | 1) * kLine;
  }

  /// Transforms the inputs of the squares that can be resolved, and lists those. The others are computed
  /// directly, neighbours together.
  void take_squares(Interval range) {
    const Geometry& geometry = call_.geometry;
    const int64_t across = ceil_div(geometry.x.output, kAcross);
    const int64_t down = ceil_div(geometry.y.output, kDown);
    InputTransform<kDown, kAcross> transform(call_);
    for (int64_t index = range.begin; index < range.end;) {
      const int64_t slice = index / across / down;
      Square square{slice / geometry.z.output, slice % geometry.z.output, index / across % down * kDown,
                    index % across * kAcross};
      Square refused = square;
      const auto compute_refused = [&] {
        if (refused.x == square.x) return;
        for_each_row<kDown, kAcross>(
            geometry, refused, (square.x - refused.x) / kAcross,
            [&](int64_t /*row*/, Interval pixels) { call_.directly(pixels, columns_); });
      };
      for (; index < range.end && square.x < geometry.x.output; ++index, square.x += kAcross) {
        if (!take(transform, square)) continue;
        compute_refused();
        refused.x = square.x + kAcross;
        squares_.as<Square>()[count_++] = square;
      }
      compute_refused();
    }
  }

  bool take(InputTransform<kDown, kAcross>& transform, const Square& square) const {
    const OutputRows rows{inputs_.as<float>() + count_ * row_words_, cell_words_};
    if (method_.row_room == 0) return transform.run(square, rows);
    const OutputRows cells{products_.as<float>(), odd_lines(depth_)};
    int64_t refused[kCells];
    return transform.run(square, cells) &&
           first_cell_.prepare_rows(LeftOperand::of(Rows{cells.data, cells.stride}, kCells), {0, kCells},
                                    {reinterpret_cast<std::byte*>(rows.data), rows.stride * kWordBytes},
                                    refused) == 0;
  }

  void multiply_cells(Interval panel, OutputRows products) const {
    const Rows inputs{inputs_.as<float>(), cell_words_};
    if (call_.weights.kind.fresh) {
      return multiply_fresh(inputs, count_, depth_,
                            reinterpret_cast<const float*>(first_cell_.panel(panel.begin)), products);
    }
    const TileForm& form = method_.tile->form_for(panel.size());
    const Heights heights(count_, form.rows);
    Strip strip;
    first_cell_.describe({}, strip);
    const std::byte* next = first_cell_.panel(panel.begin);
    for (int cell = 0; cell < kCells; ++cell) {
      strip.a = as_bytes(Rows{inputs.row(cell), row_words_});
      strip.panel = next;
      next = cell + 1 < kCells ? call_.weights.cells[cell + 1]->panel(panel.begin)
                               : first_cell_.panel(panel.end < columns_.end ? panel.end : columns_.begin);
      strip.to = products.from(0, cell * width_);
      strip.written_next = as_bytes(strip.to);
      method_.tile->fetch_meanwhile(next, heights, strip);
      form.multiply(heights, strip);
    }
  }

  const WinogradCall& call_;
  Interval columns_;
  int64_t depth_;
  const PackedWeights& first_cell_;
  Method method_;
  int64_t row_words_;
  int64_t cell_words_;
  /// Of a panel.
  int64_t width_;
  int64_t count_ = 0;
  Scratch squares_;
  /// [cells, squares, row]
  Scratch inputs_;
  /// [squares, cells, width]. Before that, a square's cells on their way to being prepared.
  Scratch products_;
};

}  // namespace

void convolve_squares(const WinogradCall& call, Interval squares, Interval columns) {
  const auto [down, across] = call.weights.kind.sides;
  if (down == 2) return Task<2, 2>(call, squares.size(), columns).run(squares);
  if (down == 1) return Task<1, 4>(call, squares.size(), columns).run(squares);
  if (across == 1) return Task<4, 1>(call, squares.size(), columns).run(squares);
  Task<4, 4>(call, squares.size(), columns).run(squares);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

/// Of 36 cells: enough to pay for reading the weights, and few enough that their cells stay in cache.
constexpr int64_t kSquaresPerTask = 30;

}  // namespace

double winograd_time(Sides sides, const Geometry& geometry, int64_t inputs, int64_t outputs, bool half) {
  // Of one cell of one channel.
  constexpr double kTransform = 12;
  const int64_t squares = sides.squares(geometry);
  const int64_t depth = sides.layers(geometry) * inputs;
  const ProductSizes sizes{depth, outputs};
  return sides.cells() * (product_time(fastest_tile(sizes, half), sizes, squares) +
                          kTransform * static_cast<double>(squares * (depth + outputs)));
}

bool favours_fresh_weights(const Geometry& geometry, int64_t inputs, int64_t outputs) {
  // With fewer squares the transform costs more than it saves. With more, with few weights or with narrower
  // vectors, fetching stored ones is hidden behind their products.
  const int64_t squares = Sides{4, 4}.squares(geometry);
  return Float32Weights::panel_width() >= 32 && squares >= 4 && squares <= kSquaresPerTask &&
         inputs * outputs >= 128 * 128 && geometry.pixels() >= 9 * squares;
}

void winograd(const WinogradCall& call, ThreadPool& pool) {
  const WinogradWeights& weights = call.weights;
  const Sides sides = weights.kind.sides;
  const int64_t per_task = kSquaresPerTask * std::min(36 / sides.cells(), 4);
  const int64_t depth = sides.cells() * std::ssize(weights.gains);
  const auto tile_of = [](const PackedWeights& some) { return some.method({}, TileForm::kMostRows).tile; };
  const Tile* tile = tile_of(weights.kind.fresh ? *weights.direct : *weights.cells[0]);
  const Partition partition({.rows = sides.squares(call.geometry),
                             .depth = depth,
                             .columns = weights.direct->columns(),
                             .tile_rows = tile->rows,
                             .tile_columns = std::max(tile->columns, tile_of(*weights.direct)->columns),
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
