#pragma once

#include "kernels/cpu/product/product.h"

namespace unbent::kernels {

/// Multiplies many rows by float32 weights of a few columns, which would leave most of a tile idle:
/// points or colours, a score, a mask. False, with nothing done, for any other operands.
bool multiply_thin(const LeftOperand& a, const PackedWeights& b, const Epilogue& epilogue, ThreadPool& pool);

}  // namespace unbent::kernels
