#include "kernels/cpu/product/matrix.h"

#include <algorithm>

namespace unbent::kernels {
namespace {

void transpose_quads(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const Quad a = load_quad(from);
  const Quad b = load_quad(from + from_stride);
  const Quad c = load_quad(from + 2 * from_stride);
  const Quad d = load_quad(from + 3 * from_stride);
  const Quad ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
  const Quad ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
  const Quad cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
  const Quad cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
  store_quad(__builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5), to);
  store_quad(__builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7), to + to_stride);
  store_quad(__builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5), to + 2 * to_stride);
  store_quad(__builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7), to + 3 * to_stride);
}

void copy_rows(Rows from, int64_t rows, int64_t columns, OutputRows to) {
  // Rows that lie pages apart defeat the processor's own prefetch.
  constexpr int64_t kRowsAhead = 16;
  for (int64_t row = 0; row < rows; ++row) {
    const auto ahead = reinterpret_cast<uintptr_t>(from.row(row)) + kRowsAhead * from.stride * sizeof(float);
    for (const int64_t column : {int64_t{0}, columns - 1}) {
      prefetch(ahead + column * sizeof(float));
    }
    for (int64_t column = 0; column < columns; column += kQuad) {
      store_quad(load_quad(from.row(row) + column), to.row(row) + column);
    }
  }
}

void transpose(Rows from, int64_t rows, int64_t columns, OutputRows to) {
  constexpr int64_t kBand = 16;
  for (int64_t band = 0; band < columns; band += kBand) {
    for (int64_t row = 0; row < rows; row += kQuad) {
      for (int64_t column = band; column < std::min(band + kBand, columns); column += kQuad) {
        transpose_quads(from.row(column) + row, from.stride, to.row(row) + column, to.stride);
      }
    }
  }
}

void copy_elements(StridedMatrix source, int64_t rows, int64_t columns, OutputRows to) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const void* from = source.from(row, column).data;
      std::memcpy(to.row(row) + column, from, sizeof(float));
    }
  }
}

/// In pieces of kSize bytes, of which the last may overlap the one before.
template <int64_t kSize>
void copy_pieces(RowsOf<const std::byte> from, int64_t runs, int64_t length, RowsOf<std::byte> to) {
  for (int64_t offset = 0; offset < length; offset += kSize) {
    const int64_t at = std::min(offset, length - kSize);
#pragma GCC unroll 4
    for (int64_t run = 0; run < runs; ++run) std::memcpy(to.row(run) + at, from.row(run) + at, kSize);
  }
}

}  // namespace

void copy_runs(RowsOf<const std::byte> from, int64_t runs, int64_t length, RowsOf<std::byte> to) {
  constexpr int64_t kLong = 64;
  if (from.stride == length && to.stride == length) {
    std::copy_n(from.data, runs * length, to.data);
  } else if (length > kLong) {
    for (int64_t run = 0; run < runs; ++run) std::memcpy(to.row(run), from.row(run), length);
  } else if (length >= 32) {
    copy_pieces<32>(from, runs, length, to);
  } else if (length >= 16) {
    copy_pieces<16>(from, runs, length, to);
  } else if (length >= 8) {
    copy_pieces<8>(from, runs, length, to);
  } else {
    length >= 4 ? copy_pieces<4>(from, runs, length, to) : copy_pieces<1>(from, runs, length, to);
  }
}

void copy_matrix(StridedMatrix source, int64_t rows, int64_t columns, OutputRows to) {
  const int64_t wide = columns - columns % kQuad;
  int64_t tall = 0;
  if (wide > 0 && source.column_stride == 1) {
    tall = rows;
    copy_rows({source.data, source.row_stride}, tall, wide, to);
  } else if (wide > 0 && source.row_stride == 1) {
    tall = rows - rows % kQuad;
    transpose({source.data, source.column_stride}, tall, wide, to);
  }
  if (tall > 0 && wide < columns) copy_elements(source.from(0, wide), tall, columns - wide, to.from(0, wide));
  if (tall < rows) copy_elements(source.from(tall, 0), rows - tall, columns, to.from(tall, 0));
}

}  // namespace unbent::kernels
