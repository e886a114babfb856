#include "kernels/cpu/product/formats/half.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/cpu/product/formats/narrow_vectors.h"

namespace unbent::kernels {
namespace {

using Octet = uint16_t __attribute__((vector_size(16)));
constexpr int64_t kOctet = 8;

/// Eight rows and eight columns of a source whose columns are contiguous.
void transpose_octets(const HalfColumns& source, RowsOf<std::byte> to) {
  Octet lines[kOctet];
#pragma GCC unroll 8
  for (int i = 0; i < kOctet; ++i) std::memcpy(&lines[i], source.at(0, i), sizeof(Octet));
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    Octet mixed[kOctet];
#pragma GCC unroll 4
    for (int64_t i = 0; i < kOctet / 2; ++i) {
      mixed[2 * i] = __builtin_shufflevector(lines[i], lines[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      mixed[2 * i + 1] = __builtin_shufflevector(lines[i], lines[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kOctet; ++i) lines[i] = mixed[i];
  }
#pragma GCC unroll 8
  for (int i = 0; i < kOctet; ++i) std::memcpy(to.row(i), &lines[i], sizeof(Octet));
}

void copy_columns(const HalfColumns& source, int64_t depth, RowsOf<std::byte> to) {
  if (source.column_stride == 1)
    return copy_runs({source.data, source.row_stride * kHalfBytes}, depth, source.count * kHalfBytes, to);
  const int64_t tall = source.row_stride == 1 ? depth - depth % kOctet : 0;
  const int64_t wide = source.count - source.count % kOctet;
  for (int64_t column = 0; column < wide; column += kOctet) {
    for (int64_t row = 0; row < tall; row += kOctet)
      transpose_octets({source.at(row, column), 1, source.column_stride}, to.from(row, column * kHalfBytes));
  }
  for (int64_t row = 0; row < depth; ++row) {
    for (int64_t column = row < tall ? wide : 0; column < source.count; ++column)
      std::memcpy(to.row(row) + column * kHalfBytes, source.at(row, column), kHalfBytes);
  }
}

int64_t count_columns(std::span<const HalfColumns> parts) {
  return std::accumulate(parts.begin(), parts.end(), int64_t{0},
                         [](int64_t sum, const HalfColumns& part) { return sum + part.count; });
}

}  // namespace

HalfWeights::HalfWeights(std::span<const HalfColumns> parts, int64_t depth, const float* column_scales,
                         const Tile& tile, ThreadPool& pool)
    : NarrowWeights(tile.right == Right::Float16 ? "float16" : "bfloat16", depth, count_columns(parts),
                    tile) {
  if (column_scales != nullptr) scales_.assign(column_scales, column_scales + columns());
  const int64_t width = tile.columns;
  memory_ = allocate_weights(checked_count(std::array{depth, round_up(columns(), width)}) * kHalfBytes, pool);
  for_each_panel(*this, width, pool, [&](int64_t first, int64_t count) {
    const RowsOf<std::byte> panel{memory_.get() + first * depth * kHalfBytes, width * kHalfBytes};
    if (count < width) std::fill_n(panel.data, depth * panel.stride, std::byte{});
    int64_t start = 0;
    for (const HalfColumns& part : parts) {
      const int64_t begin = std::max(first, start);
      const int64_t end = std::min(first + count, start + part.count);
      if (begin < end) {
        copy_columns({part.at(0, begin - start), part.row_stride, part.column_stride, end - begin}, depth,
                     panel.from(0, (begin - first) * kHalfBytes));
      }
      start += part.count;
    }
  });
}

void HalfWeights::describe(const LeftOperand& /*a*/, Strip& strip) const {
  strip.depth = depth();
  strip.scales = scales_.empty() ? nullptr : scales_.data();
}

void HalfWeights::widen_panel(int64_t column, OutputRows to) const {
  expand_halves(tile().right, panel(column), depth(), to);
  if (!scales_.empty())
    scale_panel(&scales_[column], depth(), std::min(tile().columns, columns() - column), to);
}

}  // namespace unbent::kernels
