#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/map/steps.h"

namespace unbent::kernels {
namespace {

template <class T, T (*kFunction)(T, T)>
void binary_loop(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column a = columns[step.args[0]];
  const Column b = columns[step.args[1]];
  for (int64_t i = 0; i < count; ++i) static_cast<T*>(out)[i] = kFunction(*a.at<T>(i), *b.at<T>(i));
}

/// A remainder with the sign of the dividend, given that of the divisor.
template <class T>
T with_divisor_sign(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// Null unless `fn` is a function of one double that is too slow for its loop to matter.
auto library_function(Fn fn) -> double (*)(double) {
  switch (fn) {
      // clang-format off
    case Fn::Exp: return [](double x) { return std::exp(x); };
    case Fn::Log: return [](double x) { return std::log(x); };
    case Fn::Erf: return [](double x) { return std::erf(x); };
    case Fn::Tanh: return [](double x) { return std::tanh(x); };
    case Fn::Sigmoid: return sigmoid;
    case Fn::Softplus: return [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); };
    case Fn::Gelu: return [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; };
    case Fn::GeluTanh: return [](double x) { return x * sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x)); };
    case Fn::Silu: return [](double x) { return x * sigmoid(x); };
    case Fn::HardSwish: return [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); };
    case Fn::Sin: return [](double x) { return std::sin(x); };
    case Fn::Cos: return [](double x) { return std::cos(x); };
    case Fn::Tan: return [](double x) { return std::tan(x); };
    case Fn::Asin: return [](double x) { return std::asin(x); };
    case Fn::Acos: return [](double x) { return std::acos(x); };
    case Fn::Atan: return [](double x) { return std::atan(x); };
    case Fn::Sinh: return [](double x) { return std::sinh(x); };
    case Fn::Cosh: return [](double x) { return std::cosh(x); };
    case Fn::Asinh: return [](double x) { return std::asinh(x); };
    case Fn::Acosh: return [](double x) { return std::acosh(x); };
    case Fn::Atanh: return [](double x) { return std::atanh(x); };
    default: return nullptr;
      // clang-format on
  }
}

void library_loop(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const auto function = library_function(step.fn);
  const Column in = columns[step.args[0]];
  for (int64_t i = 0; i < count; ++i) static_cast<double*>(out)[i] = function(*in.at<double>(i));
}

template <class T>
T quotient(T a, T b) {
  return b == 0                              ? 0
         : std::is_signed_v<T> && b == T(-1) ? static_cast<T>(0 - static_cast<Wrapping<T>>(a))
                                             : a / b;
}

template <class T>
T remainder(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 || (std::is_signed_v<T> && b == T(-1)) ? 0 : a % b;
  }
}

template <class T>
T modulo(T a, T b) {
  return with_divisor_sign(remainder(a, b), b);
}

template <class T>
T real_power(T base, T exponent) {
  return std::pow(base, exponent);
}

template <class T>
T power(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  T result = 1;
  for (auto bits = static_cast<Wrapping<T>>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result = combine<Combine::Product>(result, base);
    base = combine<Combine::Product>(base, base);
  }
  return result;
}

template <class T>
StepLoop integer_loop(Fn fn) {
  if (fn == Fn::Div) return &binary_loop<T, quotient<T>>;
  if (fn == Fn::Rem || (fn == Fn::Mod && std::is_unsigned_v<T>)) return &binary_loop<T, remainder<T>>;
  if constexpr (std::is_signed_v<T>) {
    if (fn == Fn::Mod) return &binary_loop<T, modulo<T>>;
    if (fn == Fn::Pow) return &binary_loop<T, power<T>>;
  }
  return nullptr;
}

StepLoop double_loop(Fn fn) {
  if (fn == Fn::Mod) return &binary_loop<double, modulo<double>>;
  if (fn == Fn::Rem) return &binary_loop<double, remainder<double>>;
  if (fn == Fn::Pow) return &binary_loop<double, real_power<double>>;
  return library_function(fn) != nullptr ? &library_loop : nullptr;
}

}  // namespace

StepLoop plain_loop(Fn fn, DType from) {
  switch (from) {
    case DType::F32:
      return fn == Fn::Pow ? &binary_loop<float, real_power<float>> : nullptr;
    case DType::F64:
      return double_loop(fn);
    case DType::U8:
      return integer_loop<uint8_t>(fn);
    case DType::U16:
      return integer_loop<uint16_t>(fn);
    case DType::U32:
      return integer_loop<uint32_t>(fn);
    case DType::I32:
      return integer_loop<int32_t>(fn);
    case DType::I64:
      return integer_loop<int64_t>(fn);
    case DType::U64:
      return integer_loop<uint64_t>(fn);
    default:
      return nullptr;
  }
}

}  // namespace unbent::kernels
