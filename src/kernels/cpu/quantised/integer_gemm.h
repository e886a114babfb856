#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/quantised/byte_rows.h"
#include "kernels/cpu/quantised/integer_matrix.h"

namespace unbent::kernels {

/// out = epilogue(float(a b) * scales), where a b is exact in int32 and there is a scale for each column.
void integer_gemm(const ByteRows& a, const IntegerMatrix& b, const float* scales, const Epilogue& epilogue,
                  OutputRows out, ThreadPool& pool);

}  // namespace unbent::kernels
