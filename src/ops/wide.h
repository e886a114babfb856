#pragma once

#include <cmath>

#include "base/elements.h"
#include "ops/reduction.h"
#include "ops/strided.h"

// Arithmetic for `evaluate`, in the one of double, int64 and uint64 that holds a dtype's values.

namespace unbent::ops {

/// Calls `use` with a zero of that type.
template <class Use>
auto with_wide_type(DType dtype, const Use& use) {
  if (is_float(dtype)) return use(double{});
  return dtype == DType::U64 ? use(uint64_t{}) : use(int64_t{});
}

/// For sums of products, in which all integers wrap alike.
template <class Use>
auto with_sum_type(DType dtype, const Use& use) {
  return is_float(dtype) ? use(double{}) : use(uint64_t{});
}

template <class T>
Tensor widened(const Tensor& tensor) {
  return converted(tensor, dtype_of<T>());
}

template <class T>
bool is_nan(T value) {
  return std::is_floating_point_v<T> && std::isnan(static_cast<double>(value));
}

/// NaN is the largest.
template <class T>
bool is_larger(T a, T b) {
  return a > b || (is_nan(a) && !is_nan(b));
}

template <class T>
T combine(Reduction reduction, T a, T b) {
  using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T, uint64_t>;
  switch (reduction) {
    case Reduction::Sum:
    case Reduction::Mean:
      return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
    case Reduction::Product:
      return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    case Reduction::Max:
      return b > a || is_nan(b) ? b : a;
    case Reduction::Min:
      return b < a || is_nan(b) ? b : a;
    default:
      return b;
  }
}

/// What `reduction` gives over no elements of `dtype`.
template <class T>
T neutral(Reduction reduction, DType dtype) {
  if (reduction != Reduction::Max && reduction != Reduction::Min)
    return reduction == Reduction::Product ? 1 : 0;
  if constexpr (std::is_floating_point_v<T>) {
    return reduction == Reduction::Max ? -HUGE_VAL : HUGE_VAL;
  } else {
    return static_cast<T>(reduction == Reduction::Max ? lowest_integer(dtype) : highest_integer(dtype));
  }
}

/// Adds `row` [depth] times the dense `matrix` [depth, width] to `sums` [width].
template <class T>
void add_product(const T* row, const T* matrix, int64_t depth, int64_t width, T* __restrict sums) {
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4) {
    const T* m = matrix + k * width;
    for (int64_t j = 0; j < width; ++j) {
      sums[j] += (row[k] * m[j] + row[k + 1] * m[width + j]) +
                 (row[k + 2] * m[2 * width + j] + row[k + 3] * m[3 * width + j]);
    }
  }
  for (; k < depth; ++k) {
    for (int64_t j = 0; j < width; ++j) sums[j] += row[k] * matrix[k * width + j];
  }
}

}  // namespace unbent::ops
