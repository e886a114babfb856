#pragma once

#include <unbent/tensor.h>

#include "base/function_ref.h"

namespace unbent {

using Extents = std::span<const int64_t>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// Throws Error if a size is negative or the product is past any address space.
int64_t checked_count(Extents shape);

inline int64_t count_of(Extents shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

inline bool is_dense(Extents shape, Extents strides) {
  int64_t expected = 1;
  bool dense = true;
  for (size_t axis = shape.size(); axis-- > 0;) {
    dense = dense && (shape[axis] == 1 || strides[axis] == expected);
    expected *= shape[axis];
  }
  return dense || expected == 0;
}

Shape dense_strides(Extents shape);

/// Writes strides under which the same memory has `new_shape`; false if that takes a copy.
bool reshape_strides(Extents shape, Extents strides, Extents new_shape, int64_t* new_strides);

/// As "[2, 3]".
std::string to_string(Extents shape);

/// Visits each index of `shape` in row-major order. Plain and slow.
void for_each_index(Extents shape, FunctionRef<void(Extents index)> visit);

}  // namespace unbent
