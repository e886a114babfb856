#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/check.h"

// Scalar arithmetic as the primitives define it: integers wrap, and Max and Min keep NaN.

namespace unbent::kernels {

enum class Combine : uint8_t { Replace, Sum, Product, Max, Min, Mean };

/// A type in which the sums and products of T cannot overflow into undefined behaviour.
template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T,
                                    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

template <class T>
bool is_nan(T value) {
  return std::is_floating_point_v<T> && std::isnan(value);
}

template <Combine kCombine, class T>
T combine(T a, T b) {
  if constexpr (kCombine == Combine::Sum) {
    return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
  } else if constexpr (kCombine == Combine::Product) {
    return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
  } else if constexpr (kCombine == Combine::Max) {
    // In two steps, so that only the test for NaN, which is easy to guess, may be a branch.
    const T larger = a > b ? a : b;
    return is_nan(a) ? a : larger;
  } else {
    const T smaller = a < b ? a : b;
    return is_nan(a) ? a : smaller;
  }
}

/// The result of combining no elements.
template <Combine kCombine, class T>
constexpr T identity() {
  using Limits = std::numeric_limits<T>;
  if constexpr (kCombine == Combine::Max)
    return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if constexpr (kCombine == Combine::Min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return kCombine == Combine::Product ? 1 : 0;
}

/// Calls use.operator()<kCombine>() for Sum, Product, Max or Min; a Mean is a Sum.
template <class Use>
auto with_combine(Combine combine, Use use) {
  switch (combine) {
    case Combine::Product:
      return use.template operator()<Combine::Product>();
    case Combine::Max:
      return use.template operator()<Combine::Max>();
    case Combine::Min:
      return use.template operator()<Combine::Min>();
    default:
      return use.template operator()<Combine::Sum>();
  }
}

/// The dtypes that kernels compute in.
constexpr bool is_native(DType dtype) {
  return dtype == DType::F32 || dtype == DType::F64 || dtype == DType::I32 || dtype == DType::I64;
}

/// Calls use(T{}) for a dtype that `is_native`.
template <class Use>
auto with_native_type(DType dtype, Use use) {
  if (dtype == DType::F32) return use(float{});
  if (dtype == DType::F64) return use(double{});
  if (dtype == DType::I32) return use(int32_t{});
  UNBENT_CHECK(dtype == DType::I64);
  return use(int64_t{});
}

}  // namespace unbent::kernels
