#include <cmath>
#include <cstring>
#include <functional>

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/strided.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map/simple_loops.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/map/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

template <class T>
T minus(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
StepLoop common_loop(Fn fn) {
  switch (fn) {
    case Fn::Sign:
      return loop_of<T>([](T a) -> T { return a > 0 ? 1 : std::less<T>()(a, 0) ? -1 : a; });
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
    case Fn::Floor:
      return loop_of<T>([](T a) { return std::floor(a); });
    case Fn::Ceil:
      return loop_of<T>([](T a) { return std::ceil(a); });
    case Fn::Round:
      return loop_of<T>([](T a) { return std::nearbyint(a); });
    case Fn::Sqrt:
      return loop_of<T>([](T a) { return std::sqrt(a); });
    case Fn::IsNan:
      return loop_of<T>([](T a) -> Flag { return is_nan(a); });
    case Fn::Div:
      return loop_of<T, T>([](T a, T b) { return a / b; });
    default:
      return common_loop<T>(fn);
  }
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
  using Bits = std::make_unsigned_t<T>;
  static constexpr Bits kWidth = 8 * sizeof(T);
  switch (fn) {
    case Fn::Neg:
      return loop_of<Bits>([](Bits a) { return minus<Bits>(0, a); });
    case Fn::Abs:
      return loop_of<T>([](T a) { return std::less<T>()(a, 0) ? minus<T>(0, a) : a; });
    case Fn::Not:
      return loop_of<Bits>([](Bits a) -> Bits { return ~a; });
    case Fn::ShiftLeft:
      return loop_of<Bits, Bits>([](Bits a, Bits b) -> Bits { return b < kWidth ? a << b : 0; });
    case Fn::ShiftRight:
      return loop_of<T, Bits>([](T a, Bits b) -> T {
        return b < kWidth ? a >> b : std::less<T>()(a, 0) ? -1 : 0;
      });
    case Fn::Div:
      if constexpr (sizeof(T) < 8 && !std::is_same_v<T, uint32_t>) {
        // A double tells every such quotient from the next whole number, and has a vector instruction.
        return loop_of<T, T>([](T a, T b) -> T {
          const bool negates = std::is_signed_v<T> && b == T(-1);
          const auto quotient = static_cast<int32_t>(static_cast<double>(a) / (b == 0 || negates ? 1 : b));
          return b == 0 ? 0 : negates ? minus<T>(0, a) : quotient;
        });
      }
      return nullptr;
    case Fn::Add:
    case Fn::Sub:
    case Fn::Mul:
    case Fn::Equal:
      return common_loop<Bits>(fn);
    default:
      const StepLoop loop = logic_loop<Bits>(fn);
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

StepLoop simple_loop(Fn fn, DType from) {
  if (fn == Fn::Select || fn == Fn::Bitcast) {
    return with_element_size(static_cast<int64_t>(size_of(from)), [=]<class T>(T) {
      return fn == Fn::Select ? &select_loop<T> : &bitcast_loop<T>;
    });
  }
  switch (from) {
    case DType::F32:
      return float_loop<float>(fn);
    case DType::F64:
      return float_loop<double>(fn);
    case DType::I8:
      return integer_loop<int8_t>(fn);
    case DType::U8:
      return integer_loop<uint8_t>(fn);
    case DType::I16:
      return integer_loop<int16_t>(fn);
    case DType::U16:
      return integer_loop<uint16_t>(fn);
    case DType::I32:
      return integer_loop<int32_t>(fn);
    case DType::U32:
      return integer_loop<uint32_t>(fn);
    case DType::I64:
      return integer_loop<int64_t>(fn);
    case DType::U64:
      return integer_loop<uint64_t>(fn);
    case DType::Bool:
      if (fn == Fn::Equal) return common_loop<Flag>(fn);
      return fn == Fn::Not ? loop_of<Flag>([](Flag a) -> Flag { return a ^ 1; }) : logic_loop<Flag>(fn);
    default:
      return nullptr;
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

StepLoop simple_loop(Fn fn, DType from) { return UNBENT_DISPATCH(simple_loop)(fn, from); }

}  // namespace unbent::kernels
#endif
