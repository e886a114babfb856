#pragma once

#include "kernels/cpu/conv/geometry.h"
#include "kernels/cpu/gemm/matrix.h"

namespace unbent::kernels {

/// The left operand of a product of bytes, which stands for its elements minus `zero`.
struct ByteRows {
  RowsOf<const uint8_t> bytes;
  int64_t count = 0;
  bool is_signed = false;
  int zero = 0;
  /// If set, `bytes` holds dense images, and each row is what the window of an output pixel covers, as
  /// [taps, channels].
  const Geometry* windows = nullptr;
  /// The output pixel of the first row.
  int64_t first_pixel = 0;
};

/// Writes `rows` as unsigned bytes, so a signed one gains 128. `to` is aligned, and its stride is `depth`
/// padded with zeros to a multiple of 8.
void write_rows(const ByteRows& a, Interval rows, int64_t depth, RowsOf<uint8_t> to);

/// Of such a row.
int64_t sum_of_bytes(const uint8_t* row, int64_t stride);

}  // namespace unbent::kernels
