#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace unbent::kernels {

/// A matrix whose rows are contiguous and `stride` elements apart.
template <class T>
struct RowsOf {
  T* data = nullptr;
  int64_t stride = 0;

  T* row(int64_t index) const { return data + index * stride; }

  /// The part that starts at this element; a missing matrix stays missing.
  RowsOf from(int64_t first_row, int64_t first_column) const {
    return {data == nullptr ? nullptr : row(first_row) + first_column, stride};
  }
};

using Rows = RowsOf<const float>;
using OutputRows = RowsOf<float>;

/// The same memory, with a stride that counts bytes.
template <class T>
RowsOf<const std::byte> as_bytes(RowsOf<T> rows) {
  return {reinterpret_cast<const std::byte*>(rows.data), rows.stride * int64_t{sizeof(T)}};
}

/// The reverse.
template <class T, class Byte>
RowsOf<T> as_rows_of(RowsOf<Byte> bytes) {
  return {reinterpret_cast<T*>(bytes.data), bytes.stride / int64_t{sizeof(T)}};
}

/// Element (i, j) is data[i * row_stride + j * column_stride]. Strides may be zero or negative.
struct StridedMatrix {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  const float* at(int64_t row, int64_t column = 0) const {
    return data + row * row_stride + column * column_stride;
  }
  StridedMatrix from(int64_t row, int64_t column = 0) const {
    return {at(row, column), row_stride, column_stride};
  }
  StridedMatrix transposed() const { return {data, column_stride, row_stride}; }
};

/// A matrix of int8 or uint8, with any strides.
struct ByteMatrix {
  const uint8_t* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  bool is_signed = false;

  int at(int64_t row, int64_t column) const {
    const uint8_t byte = data[row * row_stride + column * column_stride];
    return is_signed ? static_cast<int8_t>(byte) : byte;
  }
};

/// The source need not be aligned.
void copy_matrix(StridedMatrix source, int64_t rows, int64_t columns, OutputRows to);

/// Copies `length` bytes of each row. Such runs are often too short for memcpy.
void copy_runs(RowsOf<const std::byte> from, int64_t runs, int64_t length, RowsOf<std::byte> to);

/// Asks for a line in the second cache. The address may lie outside any object.
[[gnu::always_inline]] inline void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

/// The compiler's own vector, for moving data in code that is compiled only once.
using Quad = float __attribute__((vector_size(16)));
inline constexpr int64_t kQuad = 4;

inline Quad load_quad(const void* from) {
  Quad quad;
  std::memcpy(&quad, from, sizeof(quad));
  return quad;
}

inline void store_quad(Quad quad, void* to) { std::memcpy(to, &quad, sizeof(quad)); }

}  // namespace unbent::kernels
