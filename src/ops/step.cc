#include "ops/step.h"

#include <algorithm>
#include <numbers>

#include "ops/wide.h"

namespace unbent::ops {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double gelu_tanh(double x) {
  constexpr double kTwiceRootOfTwoOverPi = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(kTwiceRootOfTwoOverPi * (x + 0.044715 * x * x * x));
}

double real_mod(double a, double b) {
  const double remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(0.0, b);
  return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

/// `b` is ignored by a function of one operand.
[[gnu::always_inline]] inline double real_fn(Fn fn, double a, double b) {
  using enum Fn;
  // clang-format off
  switch (fn) {
    case Neg: return -a;
    case Abs: return std::abs(a);
    case Sign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case Floor: return std::floor(a);
    case Ceil: return std::ceil(a);
    case Round: return std::nearbyint(a);
    case Sqrt: return std::sqrt(a);
    case Exp: return std::exp(a);
    case Log: return std::log(a);
    case Erf: return std::erf(a);
    case Tanh: return std::tanh(a);
    case Sigmoid: return sigmoid(a);
    case Softplus: return std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a)));
    case Gelu: return a * std::erfc(-a / std::numbers::sqrt2) / 2;
    case GeluTanh: return gelu_tanh(a);
    case Silu: return a * sigmoid(a);
    case HardSwish: return a * std::clamp(a / 6 + 0.5, 0.0, 1.0);
    case Sin: return std::sin(a);
    case Cos: return std::cos(a);
    case Tan: return std::tan(a);
    case Asin: return std::asin(a);
    case Acos: return std::acos(a);
    case Atan: return std::atan(a);
    case Sinh: return std::sinh(a);
    case Cosh: return std::cosh(a);
    case Asinh: return std::asinh(a);
    case Acosh: return std::acosh(a);
    case Atanh: return std::atanh(a);
    case IsNan: return std::isnan(a) ? 1 : 0;
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return a / b;
    case Mod: return real_mod(a, b);
    case Rem: return std::fmod(a, b);
    case Pow: return b == 2 ? a * a : std::pow(a, b);
    case Min: return combine(Reduction::Min, a, b);
    case Max: return combine(Reduction::Max, a, b);
    case Equal: return a == b ? 1 : 0;
    case Less: return a < b ? 1 : 0;
    default: UNBENT_CHECK(fn == LessEqual); return a <= b ? 1 : 0;
  }
  // clang-format on
}

/// An integer of any dtype, by its bits once extended to 64.
struct Integers {
  explicit Integers(DType dtype) : dtype(dtype), is_signed(is_signed_integer(dtype)) {}

  bool negative(uint64_t a) const { return is_signed && static_cast<int64_t>(a) < 0; }
  bool less(uint64_t a, uint64_t b) const { return negative(a) != negative(b) ? negative(a) : a < b; }
  uint64_t magnitude(uint64_t a) const { return negative(a) ? -a : a; }

  uint64_t div(uint64_t a, uint64_t b) const {
    const uint64_t quotient = b == 0 ? 0 : magnitude(a) / magnitude(b);
    return negative(a) != negative(b) ? -quotient : quotient;
  }

  uint64_t rem(uint64_t a, uint64_t b) const { return b == 0 ? 0 : a - div(a, b) * b; }

  uint64_t mod(uint64_t a, uint64_t b) const {
    const uint64_t remainder = rem(a, b);
    return remainder != 0 && negative(remainder) != negative(b) ? remainder + b : remainder;
  }

  uint64_t pow(uint64_t base, uint64_t exponent) const {
    if (negative(exponent) && magnitude(base) != 1) return 0;
    uint64_t power = 1;
    for (; exponent != 0; exponent >>= 1, base *= base) power *= (exponent & 1) != 0 ? base : 1;
    return power;
  }

  uint64_t shift_right(uint64_t a, uint64_t b) const {
    const uint64_t fill = negative(a) ? UINT64_MAX : 0;
    return b < 64 ? ((a ^ fill) >> b) ^ fill : fill;
  }

  [[gnu::always_inline]] uint64_t apply(Fn fn, uint64_t a, uint64_t b) const {
    using enum Fn;
    // clang-format off
    switch (fn) {
      case Neg: return -a;
      case Abs: return magnitude(a);
      case Sign: return negative(a) ? UINT64_MAX : std::min<uint64_t>(a, 1);
      case Floor: case Ceil: case Round: return a;
      case Not: return dtype == DType::Bool ? a ^ 1 : ~a;
      case IsNan: return 0;
      case Add: return a + b;
      case Sub: return a - b;
      case Mul: return a * b;
      case Div: return div(a, b);
      case Mod: return mod(a, b);
      case Rem: return rem(a, b);
      case Pow: return pow(a, b);
      case Min: return less(a, b) ? a : b;
      case Max: return less(a, b) ? b : a;
      case And: return a & b;
      case Or: return a | b;
      case Xor: return a ^ b;
      case ShiftLeft: return b < 64 ? a << b : 0;
      case ShiftRight: return shift_right(a, b);
      case Equal: return a == b ? 1 : 0;
      case Less: return less(a, b) ? 1 : 0;
      default: UNBENT_CHECK(fn == LessEqual); return less(b, a) ? 0 : 1;
    }
    // clang-format on
  }

  DType dtype;
  bool is_signed;
};

/// Widens the operands to T, applies `function` and narrows the result.
template <class T, class Function>
void compute(const Step& step, DType operand_dtype, std::span<const StepBlock> blocks, StepBlock& out,
             size_t count, Function function) {
  std::array<T, kStepBlock> first;
  std::array<T, kStepBlock> second;
  const bool binary = arity(step.fn) == 2;
  load(operand_dtype, blocks[step.args[0]].data(), 1, std::span(first).first(count));
  if (binary) load(operand_dtype, blocks[step.args[1]].data(), 1, std::span(second).first(count));
  const T* other = binary ? second.data() : first.data();
  for (size_t i = 0; i < count; ++i) first[i] = function(first[i], other[i]);
  store(step.dtype, std::span(first).first(count), out.data());
}

std::string_view string_at(const StepBlock& block, size_t index) {
  const std::string* text = nullptr;
  std::memcpy(static_cast<void*>(&text), block.data() + index * sizeof(void*), sizeof(void*));
  return text != nullptr ? *text : std::string_view();
}

template <size_t kSize>
void choose(const StepBlock& truths, const StepBlock& if_true, const StepBlock& if_false, StepBlock& out,
            size_t count) {
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(&out[i * kSize], &(truths[i] != std::byte{0} ? if_true : if_false)[i * kSize], kSize);
  }
}

void fill(const Step& literal, StepBlock& out, size_t count) {
  const size_t size = size_of(literal.dtype);
  if (is_float(literal.dtype)) {
    store(literal.dtype, std::span(&literal.real, 1), out.data(), false);
  } else {
    store(literal.dtype, std::span(&literal.integer, 1), out.data());
  }
  for (size_t i = size; i < count * size; ++i) out[i] = out[i - size];
}

}  // namespace

void run_step(const Formula& formula, size_t index, std::span<StepBlock> blocks, int64_t count) {
  const Step& step = formula[index];
  const auto length = static_cast<size_t>(count);
  StepBlock& out = blocks[index];
  if (step.fn == Fn::Literal) return fill(step, out, length);

  const Fn fn = step.fn;
  const size_t size = size_of(step.dtype);
  const DType dtype = formula[step.args[0]].dtype;
  const StepBlock& first = blocks[step.args[0]];
  if (fn == Fn::Cast || fn == Fn::CastUnsaturated || (fn == Fn::Bitcast && step.dtype == DType::Bool)) {
    convert(fn == Fn::Bitcast ? DType::U8 : dtype, first.data(), step.dtype, out.data(), count,
            fn == Fn::Cast);
  } else if (fn == Fn::Bitcast) {
    std::memcpy(out.data(), first.data(), length * size);
  } else if (fn == Fn::Select) {
    const auto select = size == 1 ? choose<1> : size == 2 ? choose<2> : size == 4 ? choose<4> : choose<8>;
    select(first, blocks[step.args[1]], blocks[step.args[2]], out, length);
  } else if (dtype == DType::String) {
    for (size_t i = 0; i < length; ++i) {
      out[i] = static_cast<std::byte>(string_at(first, i) == string_at(blocks[step.args[1]], i));
    }
  } else if (is_float(dtype) || (fn >= Fn::Sqrt && fn <= Fn::Atanh)) {
    compute<double>(step, dtype, blocks, out, length, [fn](double a, double b) { return real_fn(fn, a, b); });
  } else {
    compute<int64_t>(step, dtype, blocks, out, length,
                     [fn, integers = Integers(dtype)](int64_t a, int64_t b) {
                       return static_cast<int64_t>(integers.apply(fn, a, b));
                     });
  }
}

}  // namespace unbent::ops
