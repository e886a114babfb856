#include "kernels/cpu/move/tile.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "kernels/cpu/move/interleave.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {
namespace {

using Strides = TileCopy::Strides;

/// Every processor has vectors of this size, and copies are bound by memory, so they have no targets.
constexpr int64_t kChunk = 16;
constexpr int64_t kWorthACall = 256;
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

/// For rows that are all the same one. Short ones that are written end to end double their way to a long one.
template <class T>
void repeat_row(const std::byte* from, Strides in, std::byte* to, Strides out, int64_t rows,
                int64_t columns) {
  const int64_t bytes = columns * kSize<T>;
  if (out.row != columns || bytes >= kWorthACall || rows * bytes < 4 * kWorthACall)
    return copy_rows<T>(from, in, to, out, rows, columns);
  int64_t done = kWorthACall / bytes;
  copy_rows<T>(from, in, to, out, done, columns);
  for (; done < rows; done *= 2) std::memcpy(to + done * bytes, to, std::min(done, rows - done) * bytes);
}

template <class T>
void fill_rows(const std::byte* from, Strides in, std::byte* to, Strides out, int64_t rows, int64_t columns) {
  using Chunk [[gnu::vector_size(kChunk)]] = T;
  const int64_t bytes = columns * kSize<T>;
  if (bytes < kChunk) return copy_elements<T>(from, in, to, out, rows, columns);
  for (int64_t r = 0; r < rows; ++r) {
    const T value = read<T>(from + r * in.row * kSize<T>);
    std::byte* target = to + r * out.row * kSize<T>;
    if (value == 0 && bytes >= kWorthACall) {
      std::memset(target, 0, bytes);
      continue;
    }
    const Chunk chunk = Chunk{} + value;
    int64_t i = 0;
    for (; i + 2 * kChunk <= bytes; i += 2 * kChunk) {
      write(chunk, target + i);
      write(chunk, target + i + kChunk);
    }
    if (i + kChunk < bytes) write(chunk, target + i);
    write(chunk, target + bytes - kChunk);
  }
}

/// The elements of the lower halves of two chunks in turn, or else of the upper halves.
template <bool kUpper, class Chunk, size_t... kPlaces>
Chunk zip(Chunk a, Chunk b, std::index_sequence<kPlaces...> /*places*/) {
  constexpr size_t kCount = sizeof...(kPlaces);
  return __builtin_shufflevector(a, b, (kPlaces / 2 + kPlaces % 2 * kCount + (kUpper ? kCount / 2 : 0))...);
}

/// Of a square whose rows are chunks.
template <class T>
[[gnu::always_inline]] inline void transpose_square(const std::byte* from, int64_t from_bytes, std::byte* to,
                                                    int64_t to_bytes) {
  using Chunk [[gnu::vector_size(kChunk)]] = T;
  constexpr int kSide = kChunk / kSize<T>;
  constexpr int kRounds = std::countr_zero(unsigned{kSide});
  Chunk rows[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) rows[i] = read<Chunk>(from + i * from_bytes);
  // Each round moves one bit of an element's row to its column, and one the other way.
#pragma GCC unroll 4
  for (int round = 0; round < kRounds; ++round) {
    Chunk zipped[kSide];
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      zipped[2 * i] = zip<false>(rows[i], rows[i + kSide / 2], std::make_index_sequence<kSide>());
      zipped[2 * i + 1] = zip<true>(rows[i], rows[i + kSide / 2], std::make_index_sequence<kSide>());
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) rows[i] = zipped[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) write(rows[i], to + i * to_bytes);
}

bool is_few_planes(int64_t count) { return count >= Planes::kFewest && count <= Planes::kMost; }

/// For a source that has a unit stride between rows, and a target that has one between columns.
template <class T>
void transpose(const std::byte* from, Strides in, std::byte* to, Strides out, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = kChunk / kSize<T>;
  if (is_few_planes(columns) && out.row == columns && rows >= kChunk)
    return interleave({kSize<T>, columns, in.column}, from, rows, to);
  if (is_few_planes(rows) && in.column == rows && columns >= kChunk)
    return deinterleave({kSize<T>, rows, out.row}, from, columns, to);
  const bool is_aligned =
      (reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % sizeof(T) == 0;
  if (sizeof(T) == sizeof(float) && is_aligned &&
      transpose_words({reinterpret_cast<const float*>(from), in.column}, columns, rows,
                      {reinterpret_cast<float*>(to), out.row}))
    return;
  if (columns < kSide && columns < rows)
    return copy_elements<T>(from, {in.column, 1}, to, {1, out.row}, columns, rows);
  if (rows < kSide || columns < kSide) return copy_elements<T>(from, in, to, out, rows, columns);
  // A strip is a cache line wide. The last square each way overlaps its neighbour.
  constexpr int64_t kStrip = 4 * kSide;
  for (int64_t strip = 0; strip < columns; strip += kStrip) {
    const int64_t end = std::min(strip + kStrip, columns);
    for (int64_t row = 0; row < rows; row += kSide) {
      const int64_t r = std::min(row, rows - kSide);
      for (int64_t column = strip; column < end; column += kSide) {
        const int64_t c = std::min(column, columns - kSide);
        transpose_square<T>(from + (r + c * in.column) * kSize<T>, in.column * kSize<T>,
                            to + (r * out.row + c) * kSize<T>, out.row * kSize<T>);
      }
    }
  }
}

}  // namespace

TileCopy::TileCopy(int64_t element_size, Strides from, Strides to) : from_(from), to_(to) {
  function_ = with_element_size(element_size, [&]<class T>(T) {
    if (to.column != 1) return &copy_elements<T>;
    if (from.column == 1) return from.row == 0 ? &repeat_row<T> : &copy_rows<T>;
    if (from.column == 0) return &fill_rows<T>;
    return from.row == 1 ? &transpose<T> : &copy_elements<T>;
  });
}

}  // namespace unbent::kernels
