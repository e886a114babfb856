#include "kernels/cpu/quantised/narrow_matrix.h"

#include <algorithm>
#include <bit>

#include "base/shape.h"
#include "kernels/cpu/gemm/packed_matrix.h"

namespace unbent::kernels {
namespace {

/// Model files do not align their tensors.
float element(StridedMatrix matrix, int64_t row, int64_t column) {
  float value = 0;
  std::memcpy(&value, static_cast<const void*>(matrix.from(row, column).data), sizeof value);
  return value;
}

/// What a code gains by being stored unsigned.
int offset_of(const NarrowSource& source) { return source.codes.is_signed ? 1 << (source.bits - 1) : 0; }

float zero_of(const NarrowSource& source, int64_t block, int64_t column) {
  return element(source.zeros, block, column) + static_cast<float>(offset_of(source));
}

/// Four codes from `row` on, one to a byte.
uint32_t four_codes(const NarrowSource& source, int64_t row, int64_t column) {
  const int bits = source.bits;
  const int stored = source.is_packed ? bits : 8;
  const uint8_t* first =
      source.codes.data + row * stored / 8 * source.codes.row_stride + column * source.codes.column_stride;
  uint32_t codes = 0;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const uint32_t byte = first[i * stored / 8 * source.codes.row_stride];
    codes |= ((byte >> (i * stored % 8)) & ((1 << bits) - 1)) << (8 * i);
  }
  return codes ^ (offset_of(source) * 0x01010101U);
}

}  // namespace

NarrowMatrix::NarrowMatrix(const NarrowSource& source, int64_t depth, int64_t columns,
                           const float* column_scales, ThreadPool& pool)
    : depth_(depth),
      columns_(columns),
      bits_(std::max(source.bits, 4)),
      block_(source.block),
      common_zero_(zero_of(source, 0, 0)) {
  const int64_t width = panel_width();
  const int64_t blocks = ceil_div(depth, block_);
  for (int64_t column = 0; column < columns && !has_zero_rows_; ++column) {
    for (int64_t block = 0; block < blocks; ++block)
      has_zero_rows_ |= zero_of(source, block, column) != common_zero_;
  }
  panel_rows_ = blocks * (has_zero_rows_ ? 2 : 1) + depth * bits_ / 32;
  memory_ = allocate_weights(round_up(columns, width) * panel_rows_ * sizeof(int32_t), pool);
  pool.for_each(ceil_div(columns, width), [&](int64_t index) {
    const int64_t first = index * width;
    int32_t* panel = words() + first * panel_rows_;
    if (first + width > columns) std::fill_n(panel, panel_rows_ * width, 0);
    for (int64_t column = first; column < std::min(first + width, columns); ++column) {
      pack_column(source, column, column_scales != nullptr ? column_scales[column] : 1,
                  panel + column - first);
    }
  });
}

void NarrowMatrix::pack_column(const NarrowSource& source, int64_t column, float scale, int32_t* to) const {
  const int64_t width = panel_width();
  const NarrowSource local = source;  // So that the stores below provably leave it alone.
  const auto put = [&](auto word) {
    *to = std::bit_cast<int32_t>(word);
    to += width;
  };
  for (int64_t block = 0, row = 0; row < depth_; ++block) {
    put(element(local.scales, block, column) * scale);
    if (has_zero_rows_) put(zero_of(local, block, column));
    for (const int64_t end = std::min(depth_, row + block_); row < end; row += 8) {
      const uint32_t first = four_codes(local, row, column);
      const uint32_t second = four_codes(local, row + 4, column);
      put(bits_ == 4 ? first | second << 4 : first);
      if (bits_ == 8) put(second);
    }
  }
}

}  // namespace unbent::kernels
