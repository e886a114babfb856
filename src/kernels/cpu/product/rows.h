#pragma once

#include "kernels/cpu/geometry.h"
#include "kernels/cpu/product/matrix.h"

namespace unbent::kernels {

/// The left operand of a product: float32 or bytes, as a matrix or as the patches of an image.
struct LeftOperand {
  /// What is known of an operand of bytes only when it runs.
  struct Quantised {
    bool is_signed = false;
    /// Each byte stands for itself minus this.
    int zero = 0;
    /// One for each column of the product, which multiplies its exact sums. With none, those are written as
    /// int32.
    const float* scales = nullptr;
  };

  static LeftOperand of(Rows floats, int64_t rows) { return {as_bytes(floats), rows}; }
  static LeftOperand of(StridedMatrix floats, int64_t rows) {
    return {.bytes = as_bytes(Rows{floats.data, floats.row_stride}),
            .rows = rows,
            .column_stride = floats.column_stride};
  }
  static LeftOperand of(RowsOf<const uint8_t> codes, int64_t rows, Quantised quantised) {
    return {.bytes = as_bytes(codes), .rows = rows, .element_size = 1, .quantised = quantised};
  }

  /// Takes each row of this matrix for an input pixel. Row i of the result is what the window of output pixel
  /// `first + i` covers, as [taps, channels]. The geometry must outlive it.
  LeftOperand patches(const Geometry& geometry, int64_t first) const;

  /// Whether `bytes` are the rows themselves.
  bool lies_in_rows() const { return windows == nullptr && column_stride == 1; }

  /// Writes `depth` elements of each of these rows, the first at `to`.
  void write(Interval range, int64_t depth, RowsOf<std::byte> to) const;

  RowsOf<const std::byte> bytes;
  int64_t rows = 0;
  int64_t element_size = sizeof(float);
  /// Of a float32 matrix, in elements.
  int64_t column_stride = 1;
  const Geometry* windows = nullptr;
  int64_t first_pixel = 0;
  Quantised quantised;
};

}  // namespace unbent::kernels
