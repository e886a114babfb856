#include "kernels/cpu/move/tile.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/strided.h"

namespace unbent::kernels {
namespace {

using Strides = TileCopy::Strides;

/// Every processor has vectors of this size, and copies are bound by memory, so they have no targets.
constexpr int64_t kChunk = 16;
using Quad = uint32_t __attribute__((vector_size(kChunk)));

template <class T>
T read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write(const T& value, std::byte* to) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
constexpr int64_t kSize = sizeof(T);

template <class T>
void copy_elements(const std::byte* from, Strides in, std::byte* to, Strides out, int64_t rows,
                   int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) {
#pragma GCC unroll 4
    for (int64_t c = 0; c < columns; ++c) {
      write(read<T>(from + (r * in.row + c * in.column) * kSize<T>),
            to + (r * out.row + c * out.column) * kSize<T>);
    }
  }
}

template <class T>
void copy_rows(const std::byte* from, Strides in, std::byte* to, Strides out, int64_t rows, int64_t columns) {
  constexpr int64_t kWorthACall = 256;
  const int64_t bytes = columns * kSize<T>;
  if (bytes < kChunk) return copy_elements<T>(from, in, to, out, rows, columns);
  for (int64_t r = 0; r < rows; ++r) {
    const std::byte* source = from + r * in.row * kSize<T>;
    std::byte* target = to + r * out.row * kSize<T>;
    if (bytes >= kWorthACall) {
      std::memcpy(target, source, bytes);
      continue;
    }
    for (int64_t i = 0; i < bytes - kChunk; i += kChunk) write(read<Quad>(source + i), target + i);
    write(read<Quad>(source + bytes - kChunk), target + bytes - kChunk);
  }
}

template <class T>
void fill_rows(const std::byte* from, Strides in, std::byte* to, Strides out, int64_t rows, int64_t columns) {
  using Chunk [[gnu::vector_size(kChunk)]] = T;
  const int64_t bytes = columns * kSize<T>;
  if (bytes < kChunk) return copy_elements<T>(from, in, to, out, rows, columns);
  for (int64_t r = 0; r < rows; ++r) {
    const Chunk chunk = Chunk{} + read<T>(from + r * in.row * kSize<T>);
    std::byte* target = to + r * out.row * kSize<T>;
    int64_t i = 0;
    for (; i + 2 * kChunk <= bytes; i += 2 * kChunk) {
      write(chunk, target + i);
      write(chunk, target + i + kChunk);
    }
    if (i + kChunk < bytes) write(chunk, target + i);
    write(chunk, target + bytes - kChunk);
  }
}

void transpose_quads(const std::byte* from, int64_t from_bytes, std::byte* to, int64_t to_bytes) {
  const auto a = read<Quad>(from);
  const auto b = read<Quad>(from + from_bytes);
  const auto c = read<Quad>(from + 2 * from_bytes);
  const auto d = read<Quad>(from + 3 * from_bytes);
  const Quad ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
  const Quad ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
  const Quad cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
  const Quad cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
  write(__builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5), to);
  write(__builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7), to + to_bytes);
  write(__builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5), to + 2 * to_bytes);
  write(__builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7), to + 3 * to_bytes);
}

/// For four-byte elements whose source has a unit stride between rows, and target between columns.
void transpose(const std::byte* from, Strides in, std::byte* to, Strides out, int64_t rows, int64_t columns) {
  if (columns < 4) return copy_elements<uint32_t>(from, {in.column, 1}, to, {1, out.row}, columns, rows);
  if (rows < 4) return copy_elements<uint32_t>(from, in, to, out, rows, columns);
  // A strip is a cache line wide. The last quad each way overlaps its neighbour.
  constexpr int64_t kStrip = 16;
  for (int64_t strip = 0; strip < columns; strip += kStrip) {
    const int64_t end = std::min(strip + kStrip, columns);
    for (int64_t row = 0; row < rows; row += 4) {
      const int64_t r = std::min(row, rows - 4);
      for (int64_t column = strip; column < end; column += 4) {
        const int64_t c = std::min(column, columns - 4);
        transpose_quads(from + (r + c * in.column) * 4, in.column * 4, to + (r * out.row + c) * 4,
                        out.row * 4);
      }
    }
  }
}

}  // namespace

TileCopy::TileCopy(int64_t element_size, Strides from, Strides to) : from_(from), to_(to) {
  function_ = with_element_size(element_size, [&]<class T>(T) {
    if (to.column != 1) return &copy_elements<T>;
    if (from.column == 1) return &copy_rows<T>;
    if (from.column == 0) return &fill_rows<T>;
    return from.row == 1 && sizeof(T) == 4 ? &transpose : &copy_elements<T>;
  });
}

}  // namespace unbent::kernels
