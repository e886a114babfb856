#pragma once

// The functions of a formula, as base/formula.h defines them. Each takes float, double, i64 or u64:
// `widen` makes one of those from an element, and `cast` an element from one of those.

#include "kernels/cuda/common.cuh"

namespace unbent::cuda {

struct Half {
  u16 bits;
};

struct BrainFloat {
  u16 bits;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <class T>
concept Real = kSame<T, float> || kSame<T, double>;
template <class T>
concept Integer = kSame<T, i64> || kSame<T, u64>;

template <class T>
UNBENT_INLINE auto widen(T x) {
  if constexpr (kSame<T, Half>) {
    return from_half(x.bits);
  } else if constexpr (kSame<T, BrainFloat>) {
    return bit_cast<float>(static_cast<u32>(x.bits) << 16);
  } else if constexpr (Real<T>) {
    return x;
  } else if constexpr (static_cast<T>(-1) < static_cast<T>(0)) {
    return static_cast<i64>(x);
  } else {
    return static_cast<u64>(x);
  }
}

template <class T>
using Wide = decltype(widen(T()));

template <class T>
UNBENT_INLINE Wide<T> highest() {
  if constexpr (Real<Wide<T>>) {
    return infinity();
  } else {
    return kSame<T, bool> ? 1 : ~0UL >> (64 - 8 * sizeof(T) + (kSame<Wide<T>, i64> ? 1 : 0));
  }
}

template <class T>
UNBENT_INLINE Wide<T> lowest() {
  return kSame<Wide<T>, u64> ? 0 : -highest<T>() - 1;
}

template <class T, class From>
UNBENT_INLINE T cast(From x) {
  if constexpr (kSame<T, Half>) {
    return {to_half(static_cast<float>(x))};
  } else if constexpr (kSame<T, BrainFloat>) {
    const u32 bits = bit_cast<u32>(static_cast<float>(x));
    return {static_cast<u16>(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (kSame<T, bool>) {
    return x != 0;
  } else if constexpr (Real<From> && !Real<T>) {
    if (x >= static_cast<From>(highest<T>())) return static_cast<T>(highest<T>());
    if (x <= static_cast<From>(lowest<T>())) return static_cast<T>(lowest<T>());
    return x != x ? T() : static_cast<T>(x);
  } else {
    return static_cast<T>(x);
  }
}

// clang-format off
#define UNBENT_LIBRARY(name, function)                                \
  UNBENT_INLINE float fn_##name(float x) { return function##f(x); } \
  UNBENT_INLINE double fn_##name(double x) { return function(x); }

UNBENT_LIBRARY(abs, fabs) UNBENT_LIBRARY(floor, floor) UNBENT_LIBRARY(ceil, ceil) UNBENT_LIBRARY(round, rint)
UNBENT_LIBRARY(sqrt, sqrt) UNBENT_LIBRARY(exp, exp) UNBENT_LIBRARY(log, log) UNBENT_LIBRARY(log1p, log1p)
UNBENT_LIBRARY(erf, erf) UNBENT_LIBRARY(erfc, erfc)
UNBENT_LIBRARY(sin, sin) UNBENT_LIBRARY(cos, cos) UNBENT_LIBRARY(tan, tan)
UNBENT_LIBRARY(asin, asin) UNBENT_LIBRARY(acos, acos) UNBENT_LIBRARY(atan, atan)
UNBENT_LIBRARY(sinh, sinh) UNBENT_LIBRARY(cosh, cosh) UNBENT_LIBRARY(tanh, tanh)
UNBENT_LIBRARY(asinh, asinh) UNBENT_LIBRARY(acosh, acosh) UNBENT_LIBRARY(atanh, atanh)

template <class T> UNBENT_INLINE T fn_min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> UNBENT_INLINE T fn_max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> UNBENT_INLINE T fn_sign(T a) { return a > 0 ? T(1) : a < T(0) ? T(-1) : a; }
template <class T> UNBENT_INLINE bool fn_is_nan(T a) { return a != a; }
template <class T> UNBENT_INLINE bool fn_equal(T a, T b) { return a == b; }
template <class T> UNBENT_INLINE bool fn_less(T a, T b) { return a < b; }
template <class T> UNBENT_INLINE bool fn_less_equal(T a, T b) { return a <= b; }

UNBENT_INLINE float fn_rem(float a, float b) { return fmodf(a, b); }
UNBENT_INLINE double fn_rem(double a, double b) { return fmod(a, b); }
UNBENT_INLINE float fn_pow(float a, float b) { return b == 2 ? a * a : powf(a, b); }
UNBENT_INLINE double fn_pow(double a, double b) { return b == 2 ? a * a : pow(a, b); }

template <Real T> UNBENT_INLINE T fn_neg(T a) { return -a; }
template <Real T> UNBENT_INLINE T fn_add(T a, T b) { return a + b; }
template <Real T> UNBENT_INLINE T fn_sub(T a, T b) { return a - b; }
template <Real T> UNBENT_INLINE T fn_mul(T a, T b) { return a * b; }
template <Real T> UNBENT_INLINE T fn_div(T a, T b) { return a / b; }
template <Real T> UNBENT_INLINE T fn_sigmoid(T a) { return 1 / (1 + fn_exp(-a)); }
template <Real T> UNBENT_INLINE T fn_softplus(T a) { return fn_max(a, T(0)) + fn_log1p(fn_exp(-fn_abs(a))); }
template <Real T> UNBENT_INLINE T fn_gelu(T a) { return a / 2 * fn_erfc(a * T(-0.7071067811865476)); }
template <Real T> UNBENT_INLINE T fn_gelu_tanh(T a) { return a * fn_sigmoid(T(1.5957691216057308) * (a + T(0.044715) * a * a * a)); }
template <Real T> UNBENT_INLINE T fn_silu(T a) { return a * fn_sigmoid(a); }
template <Real T> UNBENT_INLINE T fn_hard_swish(T a) { return a * fn_min(fn_max(a / 6 + T(0.5), T(0)), T(1)); }

template <Integer T> UNBENT_INLINE T fn_neg(T a) { return 0 - static_cast<u64>(a); }
template <Integer T> UNBENT_INLINE T fn_add(T a, T b) { return static_cast<u64>(a) + b; }
template <Integer T> UNBENT_INLINE T fn_sub(T a, T b) { return static_cast<u64>(a) - b; }
template <Integer T> UNBENT_INLINE T fn_mul(T a, T b) { return static_cast<u64>(a) * b; }
template <Integer T> UNBENT_INLINE T fn_div(T a, T b) { return b == 0 ? 0 : kSame<T, i64> && b == T(-1) ? fn_neg(a) : a / b; }
template <Integer T> UNBENT_INLINE T fn_rem(T a, T b) { return b == 0 ? 0 : fn_sub(a, fn_mul(fn_div(a, b), b)); }
template <Integer T> UNBENT_INLINE T fn_abs(T a) { return a < T(0) ? fn_neg(a) : a; }
template <Integer T> UNBENT_INLINE T fn_floor(T a) { return a; }
template <Integer T> UNBENT_INLINE T fn_ceil(T a) { return a; }
template <Integer T> UNBENT_INLINE T fn_round(T a) { return a; }
template <Integer T> UNBENT_INLINE T fn_not(T a) { return ~a; }
template <Integer T> UNBENT_INLINE T fn_and(T a, T b) { return a & b; }
template <Integer T> UNBENT_INLINE T fn_or(T a, T b) { return a | b; }
template <Integer T> UNBENT_INLINE T fn_xor(T a, T b) { return a ^ b; }
template <Integer T> UNBENT_INLINE T fn_shift_left(T a, T b) { return static_cast<u64>(b) < 64 ? static_cast<u64>(a) << b : 0; }
template <Integer T> UNBENT_INLINE T fn_shift_right(T a, T b) { return static_cast<u64>(b) < 64 ? a >> b : a >> 63 >> 1; }
// clang-format on

template <class T>
UNBENT_INLINE T fn_mod(T a, T b) {
  const T remainder = fn_rem(a, b);
  if (remainder == 0) return b < T(0) ? -T(0) : T(0);
  return (remainder < T(0)) != (b < T(0)) ? remainder + b : remainder;
}

template <Integer T>
UNBENT_INLINE T fn_pow(T base, T exponent) {
  if (exponent < T(0) && fn_abs(base) != 1) return 0;
  T power = 1;
  for (u64 bits = exponent; bits != 0; bits >>= 1, base = fn_mul(base, base)) {
    if ((bits & 1) != 0) power = fn_mul(power, base);
  }
  return power;
}

enum Reduction : u8 { kNone, kSum, kProduct, kMax, kMin, kMean };

template <class T, Reduction kReduction>
UNBENT_INLINE Wide<T> neutral() {
  return kReduction == kMax       ? lowest<T>()
         : kReduction == kMin     ? highest<T>()
         : kReduction == kProduct ? 1
                                  : 0;
}

template <Reduction kReduction, class T>
UNBENT_INLINE T combine(T a, T b) {
  if (kReduction == kMax) return fn_max(a, b);
  if (kReduction == kMin) return fn_min(a, b);
  return kReduction == kProduct ? fn_mul(a, b) : fn_add(a, b);
}

/// The element at that offset from the start of a row of a table.
template <class T>
UNBENT_INLINE T look_up(const Array& table, i64 offset, i64 index, const Lookup& lookup) {
  return check_index(index, lookup.rows, lookup.fault, lookup.site)
             ? element<T>(table, offset + index * lookup.row_stride)
             : T();
}

/// The first array is the result, which is dense. `formula` takes the offsets of a position.
template <class T, int kCount, class Formula>
UNBENT_INLINE void map(const Arrays<kCount>& walk, Formula formula) {
  for_batch(
      block_index(), walk.space.count, [&](i64 position) { return formula(locate(walk, position)); },
      [&](i64 position, T result) { element<T>(walk.arrays[0], position) = result; });
}

}  // namespace unbent::cuda
