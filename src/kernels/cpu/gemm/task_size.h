#pragma once

#include <algorithm>

#include "base/shape.h"
#include "kernels/cpu/gemm/packed_matrix.h"

namespace unbent::kernels {

/// Into how many parts to cut the `panels` of a product with a block of `rows`: `wanted`, or as many times
/// more as keep each task to some 10 ms, since cancellation waits for a task.
inline int64_t bounded_column_parts(int64_t wanted, int64_t rows, int64_t depth, int64_t panels) {
  constexpr int64_t kMostTaskProducts = int64_t{1} << 29;
  // Reading a weight costs about as much as four products with it.
  const int64_t products = (rows + 4) * depth * panels * panel_width();
  if (products <= wanted * kMostTaskProducts) return wanted;
  return std::min(round_up(ceil_div(products, kMostTaskProducts), wanted), panels);
}

}  // namespace unbent::kernels
