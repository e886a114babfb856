#pragma once

#include "kernels/cpu/product/product.h"

namespace unbent::kernels {

/// Multiplies many rows by a float32 matrix of up to 4 x 4, as for points or colours, with a row in each lane
/// of a vector. False, with nothing done, for any other operands.
bool multiply_thin(const LeftOperand& a, const PackedWeights& b, const Epilogue& epilogue, ThreadPool& pool);

}  // namespace unbent::kernels
