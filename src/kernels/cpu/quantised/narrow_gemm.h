#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/quantised/narrow_matrix.h"

namespace unbent::kernels {

/// out = epilogue(a b), in float32.
void narrow_gemm(Rows a, int64_t rows, const NarrowMatrix& b, const Epilogue& epilogue, OutputRows out,
                 ThreadPool& pool);

inline constexpr int64_t kRoundedRun = 32;

/// The same on integer tiles, with each run of kRoundedRun elements of `a` rounded to a multiple of 1/127 of
/// its largest magnitude. `b` has 4 bits, and its depth and block are multiples of kRoundedRun.
void rounded_gemm(Rows a, int64_t rows, const NarrowMatrix& b, const Epilogue& epilogue, OutputRows out,
                  ThreadPool& pool);

}  // namespace unbent::kernels
