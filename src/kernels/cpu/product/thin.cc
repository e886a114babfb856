#include "kernels/cpu/product/thin.h"

#include "base/memory.h"
#include "kernels/cpu/conv/line_sums.h"
#include "kernels/cpu/move/interleave.h"
#include "kernels/cpu/move/tile.h"
#include "kernels/cpu/nest.h"
#include "kernels/cpu/product/formats/float32.h"
#include "kernels/cpu/product/gemv.h"

namespace unbent::kernels {

namespace {

constexpr int64_t kBlock = 512;
constexpr int64_t kLongestShortRow = 32;
/// `gemv` sums fewer in another order, and equal rows must give equal bits.
constexpr int64_t kFewestLongRows = 4;

/// With a row in each lane of a vector.
void multiply_short_rows(const LeftOperand& a, const Float32Weights& weights, const Epilogue& epilogue,
                         ThreadPool& pool) {
  const int64_t depth = weights.depth();
  const int64_t block = depth + weights.columns() <= 8 ? kBlock : kBlock / 4;
  const int64_t plane = block + 16;
  const int64_t columns = weights.columns();
  LineTerm terms[kLongestShortRow];
  for (int64_t k = 0; k < depth; ++k) terms[k] = {k * plane, k * Float32Weights::panel_width()};
  const TileCopy split(sizeof(float), {1, a.bytes.stride / kWordBytes}, {plane, 1});
  const TileCopy join(sizeof(float), {1, plane}, {columns, 1});
  pool.for_ranges(
      ceil_div(a.rows, block), grain_for(block * (depth + columns) * kWordBytes),
      [&](int64_t begin, int64_t end) {
        const Scratch memory((depth + 2 * columns) * plane * sizeof(float));
        auto* inputs = memory.as<float>();
        float* sums = inputs + depth * plane;
        float* joined = sums + columns * plane;
        const SourceRow source{inputs, weights.floats(0)};
        for (int64_t first = begin * block; first < end * block; first += block) {
          const int64_t rows = std::min(block, a.rows - first);
          if (rows < line_lanes()) std::fill_n(inputs, depth * plane, 0.0F);
          split(a.bytes.row(first), reinterpret_cast<std::byte*>(inputs), depth, rows);
          sum_lines({{&source, 1}, std::span(terms).first(depth), {}, columns, epilogue.bias, {sums, plane}},
                    std::max(rows, line_lanes()));
          join(reinterpret_cast<const std::byte*>(sums), reinterpret_cast<std::byte*>(joined), rows, columns);
          finish_rows(epilogue.from(first, 0), {joined, columns}, rows, columns);
        }
      });
}

/// With the depth along the lanes, a column at a time.
void multiply_long_rows(const LeftOperand& a, const Float32Weights& weights, const Epilogue& epilogue,
                        ThreadPool& pool) {
  constexpr int64_t kBytesInCache = 16 << 10;
  const int64_t depth = weights.depth();
  const int64_t columns = weights.columns();
  const Scratch vectors(columns * depth * sizeof(float));
  TileCopy(sizeof(float), {1, Float32Weights::panel_width()}, {depth, 1})(
      reinterpret_cast<const std::byte*>(weights.floats(0)), vectors.as<std::byte>(), columns, depth);
  const int64_t height = std::clamp(round_up(kBytesInCache / (depth * kWordBytes), 16), int64_t{16}, kBlock);
  const TileCopy join(sizeof(float), {1, kBlock}, {columns, 1});
  pool.for_ranges(
      ceil_div(a.rows, height), grain_for(height * depth * kWordBytes), [&](int64_t begin, int64_t end) {
        alignas(kAlignment) float sums[Planes::kMost * kBlock];
        alignas(kAlignment) float joined[Planes::kMost * kBlock];
        for (int64_t first = begin * height; first < end * height; first += height) {
          const int64_t rows = std::min(height, a.rows - first);
          const int64_t again = std::max<int64_t>(kFewestLongRows - rows, 0);
          const StridedMatrix block{reinterpret_cast<const float*>(a.bytes.row(first - again)), 1,
                                    a.bytes.stride / kWordBytes};
          for (int64_t column = 0; column < columns; ++column) {
            float* line = sums + column * kBlock;
            gemv(vectors.as<float>() + column * depth, block, depth, again + rows, line);
            if (epilogue.bias != nullptr)
              std::for_each_n(line + again, rows,
                              [bias = epilogue.bias[column]](float& sum) { sum += bias; });
          }
          if (columns > 1)
            join(reinterpret_cast<const std::byte*>(sums + again), reinterpret_cast<std::byte*>(joined), rows,
                 columns);
          finish_rows(epilogue.from(first, 0), {columns > 1 ? joined : sums + again, columns}, rows, columns);
        }
      });
}

}  // namespace

bool multiply_thin(const LeftOperand& a, const PackedWeights& b, const Epilogue& epilogue, ThreadPool& pool) {
  if (!a.lies_in_rows() || b.columns() > std::max(Planes::kMost, line_lanes() / 2)) return false;
  const bool is_short =
      a.rows >= 64 && b.depth() <= (2 * b.columns() <= line_lanes() ? kLongestShortRow : Planes::kMost);
  const bool is_long = a.rows >= kFewestLongRows && b.depth() > kLongestShortRow &&
                       b.columns() <= std::min(Planes::kMost, line_lanes() / 2);
  const auto* weights = dynamic_cast<const Float32Weights*>(&b);
  if (weights == nullptr || !(is_short || is_long)) return false;
  (is_short ? multiply_short_rows : multiply_long_rows)(a, *weights, epilogue, pool);
  return true;
}

}  // namespace unbent::kernels
