#pragma once

#include "kernels/cpu/conv/geometry.h"
#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/quantised/integer_matrix.h"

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
};

/// out = epilogue(float(a b) * scales), where a b is exact in int32 and there is a scale for each column.
void integer_gemm(const ByteRows& a, const IntegerMatrix& b, const float* scales, const Epilogue& epilogue,
                  OutputRows out, ThreadPool& pool);

}  // namespace unbent::kernels
