#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/map/loops.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {
namespace {

template <class T>
T minus(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
StepLoop common_loop(Fn fn) {
  switch (fn) {
    case Fn::Sign:
      return loop_of<T>([](T a) -> T { return a > 0 ? 1 : a < 0 ? -1 : a; });
    case Fn::Add:
      return loop_of<T, T>([](T a, T b) { return combine<Combine::Sum>(a, b); });
    case Fn::Sub:
      return loop_of<T, T>([](T a, T b) { return minus(a, b); });
    case Fn::Mul:
      return loop_of<T, T>([](T a, T b) { return combine<Combine::Product>(a, b); });
    case Fn::Min:
      return loop_of<T, T>([](T a, T b) { return combine<Combine::Min>(a, b); });
    case Fn::Max:
      return loop_of<T, T>([](T a, T b) { return combine<Combine::Max>(a, b); });
    case Fn::Equal:
      return loop_of<T, T>([](T a, T b) -> Flag { return a == b; });
    case Fn::Less:
      return loop_of<T, T>([](T a, T b) -> Flag { return a < b; });
    case Fn::LessEqual:
      return loop_of<T, T>([](T a, T b) -> Flag { return a <= b; });
    default:
      return nullptr;
  }
}

template <class T>
StepLoop float_loop(Fn fn) {
  switch (fn) {
    case Fn::Neg:
      return loop_of<T>([](T a) { return -a; });
    case Fn::Abs:
      return loop_of<T>([](T a) { return std::abs(a); });
    case Fn::Sqrt:
      return loop_of<T>([](T a) { return std::sqrt(a); });
    case Fn::IsNan:
      return loop_of<T>([](T a) -> Flag { return is_nan(a); });
    case Fn::Div:
      return loop_of<T, T>([](T a, T b) { return a / b; });
    case Fn::Pow:
      return loop_of<T, T>([](T a, T b) { return std::pow(a, b); });
    default:
      return common_loop<T>(fn);
  }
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
    case Fn::Floor: return [](double x) { return std::floor(x); };
    case Fn::Ceil: return [](double x) { return std::ceil(x); };
    case Fn::Round: return [](double x) { return std::nearbyint(x); };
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

StepLoop double_loop(Fn fn) {
  switch (fn) {
    case Fn::Mod:
      return loop_of<double, double>(
          [](double a, double b) { return with_divisor_sign(std::fmod(a, b), b); });
    case Fn::Rem:
      return loop_of<double, double>([](double a, double b) { return std::fmod(a, b); });
    default:
      return library_function(fn) != nullptr ? &library_loop : float_loop<double>(fn);
  }
}

template <class T>
T remainder(T a, T b) {
  return b == 0 || b == -1 ? 0 : a % b;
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
StepLoop logic_loop(Fn fn) {
  switch (fn) {
    case Fn::And:
      return loop_of<T, T>([](T a, T b) -> T { return a & b; });
    case Fn::Or:
      return loop_of<T, T>([](T a, T b) -> T { return a | b; });
    case Fn::Xor:
      return loop_of<T, T>([](T a, T b) -> T { return a ^ b; });
    default:
      return nullptr;
  }
}

template <class T>
StepLoop integer_loop(Fn fn) {
  using Bits = Wrapping<T>;
  constexpr Bits kWidth = 8 * sizeof(T);
  switch (fn) {
    case Fn::Neg:
      return loop_of<T>([](T a) { return minus<T>(0, a); });
    case Fn::Abs:
      return loop_of<T>([](T a) { return a < 0 ? minus<T>(0, a) : a; });
    case Fn::Not:
      return loop_of<T>([](T a) -> T { return ~a; });
    case Fn::Div:
      return loop_of<T, T>([](T a, T b) -> T { return b == 0 ? 0 : b == -1 ? minus<T>(0, a) : a / b; });
    case Fn::Mod:
      return loop_of<T, T>([](T a, T b) { return with_divisor_sign(remainder(a, b), b); });
    case Fn::Rem:
      return loop_of<T, T>([](T a, T b) { return remainder(a, b); });
    case Fn::Pow:
      return loop_of<T, T>([](T a, T b) { return power(a, b); });
    case Fn::ShiftLeft:
      return loop_of<Bits, Bits>([](Bits a, Bits b) -> Bits { return b < kWidth ? a << b : 0; });
    case Fn::ShiftRight:
      return loop_of<T, Bits>([](T a, Bits b) -> T { return a >> std::min(b, kWidth - 1); });
    default:
      const StepLoop loop = logic_loop<T>(fn);
      return loop != nullptr ? loop : common_loop<T>(fn);
  }
}

template <class T>
void copy_column(const Column& in, void* out, int64_t count) {
  if (in.mask == Column::kVarying) {
    std::memmove(out, in.data, count * sizeof(T));
  } else {
    std::fill_n(static_cast<T*>(out), count, *in.at<T>(0));
  }
}

template <class T>
void bitcast_loop(const MapStep& step, const Column* columns, void* out, int64_t count) {
  copy_column<T>(columns[step.args[0]], out, count);
}

template <class T>
void select_loop(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column& condition = columns[step.args[0]];
  if (condition.mask == Column::kUniform) {
    return copy_column<T>(columns[step.args[*condition.at<Flag>(0) != 0 ? 1 : 2]], out, count);
  }
  constexpr auto kSelect = [](Flag flag, T a, T b) { return flag != 0 ? a : b; };
  scalar_loop<decltype(kSelect), Flag, T, T>(step, columns, out, count);
}

}  // namespace

StepLoop plain_loop(Fn fn, DType from) {
  if (fn == Fn::Select || fn == Fn::Bitcast) {
    return with_element_size(static_cast<int64_t>(size_of(from)), [=]<class T>(T) {
      return fn == Fn::Select ? &select_loop<T> : &bitcast_loop<T>;
    });
  }
  switch (from) {
    case DType::F32:
      return float_loop<float>(fn);
    case DType::F64:
      return double_loop(fn);
    case DType::I32:
      return integer_loop<int32_t>(fn);
    case DType::I64:
      return integer_loop<int64_t>(fn);
    case DType::Bool:
      return fn == Fn::Not ? loop_of<Flag>([](Flag a) -> Flag { return a ^ 1; }) : logic_loop<Flag>(fn);
    default:
      return nullptr;
  }
}

}  // namespace unbent::kernels
