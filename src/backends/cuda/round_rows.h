#pragma once

#include "backends/cuda/blas.h"

namespace unbent::cuda {

/// The product with its rows rounded up, if its operands are followed by memory that nothing else uses.
/// Nearby lengths then make the same call to cuBLASLt, so they share a plan, a tuning result and a graph.
Gemm with_rounded_rows(const Call& call, Gemm gemm);

}  // namespace unbent::cuda
