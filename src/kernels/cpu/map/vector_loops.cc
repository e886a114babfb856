#include <algorithm>
#include <cmath>

#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/map/steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map/vector_loops.cc"
#include <hwy/foreach_target.h>

// It must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/activation-inl.h"
#include "kernels/cpu/map/narrow-inl.h"
#include "kernels/cpu/reduce/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

/// One lane is no better than the plain loops.
StepLoop find_loop(Fn /*fn*/, DType /*from*/, DType /*to*/) { return nullptr; }

#else
namespace {

using FlagTag = hn::Rebind<Flag, FloatTag>;
using HalfTag = hn::Rebind<hwy::float16_t, FloatTag>;
using Mask = hn::Mask<FloatTag>;

template <Floats (*kFunction)(Floats)>
void unary(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column a = columns[step.args[0]];
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    part.store(kFunction(part.load(a.at<float>(i))), static_cast<float*>(out) + i);
  });
}

/// For functions so cheap that the loop itself would be the limit, were it not unrolled.
template <Floats (*kFunction)(Floats, Floats)>
void binary(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column a = columns[step.args[0]];
  const Column b = columns[step.args[1]];
  auto* to = static_cast<float*>(out);
  int64_t i = 0;
  for (; i + kUniformCopies <= count; i += kUniformCopies) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kUniformCopies; j += kFloatLanes) {
      store_floats(kFunction(load_floats(a.at<float>(i) + j), load_floats(b.at<float>(i) + j)), to + i + j);
    }
  }
  for_vectors(count - i, [=](int64_t j, auto part) HWY_ATTR {
    part.store(kFunction(part.load(a.at<float>(i + j)), part.load(b.at<float>(i + j))), to + i + j);
  });
}

template <Mask (*kFunction)(Floats, Floats)>
void compare(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column a = columns[step.args[0]];
  const Column b = columns[step.args[1]];
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    const Mask truth = kFunction(part.load(a.at<float>(i)), part.load(b.at<float>(i)));
#if HWY_TARGET <= HWY_AVX3
    const hn::Vec128<Flag> flags{_mm_maskz_set1_epi8(truth.raw, 1)};
#else
    const auto bits = hn::BitCast(hn::RebindToUnsigned<FloatTag>(), hn::VecFromMask(FloatTag(), truth));
    const auto flags = hn::U8FromU32(hn::ShiftRight<31>(bits));
#endif
    store_narrow(flags, FlagTag(), part, static_cast<Flag*>(out) + i);
  });
}

void select(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column flags = columns[step.args[0]];
  const Column a = columns[step.args[1]];
  const Column b = columns[step.args[2]];
  if (flags.mask == Column::kUniform) {
    const Column chosen = *flags.at<Flag>(0) != 0 ? a : b;
    for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
      part.store(part.load(chosen.at<float>(i)), static_cast<float*>(out) + i);
    });
    return;
  }
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    const Ints wide = hn::PromoteTo(IntTag(), load_narrow(FlagTag(), part, flags.at<Flag>(i)));
    const Mask is_false = hn::RebindMask(FloatTag(), hn::Eq(wide, hn::Zero(IntTag())));
    part.store(hn::IfThenElse(is_false, part.load(b.at<float>(i)), part.load(a.at<float>(i))),
               static_cast<float*>(out) + i);
  });
}

template <class Tag>
void widen(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column a = columns[step.args[0]];
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    const auto narrow = load_narrow(Tag(), part, a.at<hn::TFromD<Tag> >(i));
    if constexpr (std::is_same_v<Tag, HalfTag>) {
      part.store(hn::PromoteTo(FloatTag(), narrow), static_cast<float*>(out) + i);
    } else {
      part.store(hn::ConvertTo(FloatTag(), hn::PromoteTo(IntTag(), narrow)), static_cast<float*>(out) + i);
    }
  });
}

template <class Tag>
void narrow(const MapStep& step, const Column* columns, void* out, int64_t count) {
  using T = hn::TFromD<Tag>;
  const Column a = columns[step.args[0]];
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    const Floats x = part.load(a.at<float>(i));
    if constexpr (std::is_same_v<Tag, HalfTag>) {
      store_narrow(hn::DemoteTo(Tag(), x), Tag(), part, static_cast<T*>(out) + i);
    } else {
      const Floats bounded = at_most(at_least(x, splat(hwy::LimitsMin<T>())), splat(hwy::LimitsMax<T>()));
      const Ints whole = hn::ConvertTo(IntTag(), hn::IfThenZeroElse(hn::IsNaN(x), bounded));
      store_narrow(hn::DemoteTo(Tag(), whole), Tag(), part, static_cast<T*>(out) + i);
    }
  });
}

void widen_bfloats(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column a = columns[step.args[0]];
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    const Ints bits =
        hn::PromoteTo(IntTag(), load_narrow(hn::Rebind<uint16_t, FloatTag>(), part, a.at<uint16_t>(i)));
    part.store(hn::BitCast(FloatTag(), hn::ShiftLeft<16>(bits)), static_cast<float*>(out) + i);
  });
}

/// The bits of an int32. Highway's conversion saturates.
Floats truncate(Floats x) {
  return hn::BitCast(FloatTag(), hn::ConvertTo(IntTag(), hn::IfThenZeroElse(hn::IsNaN(x), x)));
}
Floats negate(Floats x) { return hn::Neg(x); }
Floats magnitude(Floats x) { return hn::Abs(x); }
Floats floor(Floats x) { return hn::Floor(x); }
Floats ceil(Floats x) { return hn::Ceil(x); }
Floats round(Floats x) { return hn::Round(x); }
Floats sqrt(Floats x) { return hn::Sqrt(x); }
Floats hard_swish(Floats x) { return hn::Mul(x, hard_sigmoid(x, splat(1.0F / 6), splat(0.5F))); }
Floats subtract(Floats a, Floats b) { return hn::Sub(a, b); }
Floats multiply(Floats a, Floats b) { return hn::Mul(a, b); }
Floats divide(Floats a, Floats b) { return hn::Div(a, b); }
Mask equal(Floats a, Floats b) { return hn::Eq(a, b); }
Mask less(Floats a, Floats b) { return hn::Lt(a, b); }
Mask less_equal(Floats a, Floats b) { return hn::Le(a, b); }

HWY_INLINE Floats softplus(Floats x) {
  const Floats e = exp_nonpositive(hn::Or(x, splat(-0.0F)));
  const Floats sum = hn::Add(splat(1), e);
  // The second term restores what rounding the sum lost.
  const Floats log1p = hn::Add(log(sum), hn::Div(hn::Sub(e, hn::Sub(sum, splat(1))), sum));
  return hn::Add(at_least(x, splat(0)), log1p);
}

/// The sine or cosine of an angle that is not huge.
template <bool kCosine>
HWY_INLINE Floats reduced_sine(Floats x) {
  // x = r + n pi / 2, with pi / 2 in three parts.
  const Floats rounded = hn::MulAdd(x, splat(0.636619772F), splat(kRounder));
  const Floats n = hn::Sub(rounded, splat(kRounder));
  const Floats r =
      hn::NegMulAdd(n, splat(-1.71512451e-15F),
                    hn::NegMulAdd(n, splat(-4.37113883e-08F), hn::NegMulAdd(n, splat(1.57079637F), x)));
  const Floats square = hn::Mul(r, r);
  const Floats odd = hn::Mul(r, polynomial(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F));
  const Floats even = polynomial(square, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  const Ints quadrant = hn::Add(hn::BitCast(IntTag(), rounded), hn::Set(IntTag(), kCosine ? 1 : 0));
  const Mask swapped = hn::RebindMask(FloatTag(), hn::TestBit(quadrant, hn::Set(IntTag(), 1)));
  const Floats sign = hn::And(hn::BitCast(FloatTag(), hn::ShiftLeft<30>(quadrant)), splat(-0.0F));
  return hn::Xor(hn::IfThenElse(swapped, even, odd), sign);
}

template <bool kCosine>
HWY_INLINE Floats sine(Floats x) {
  const Mask moderate = hn::Lt(hn::Abs(x), splat(1e5F));
  const Floats result = reduced_sine<kCosine>(x);
  if (hn::AllTrue(FloatTag(), moderate)) return result;
  float lanes[kFloatLanes];
  store_floats(x, lanes);
  for (float& lane : lanes) lane = kCosine ? std::cos(lane) : std::sin(lane);
  return hn::IfThenElse(moderate, result, load_floats(lanes));
}

HWY_INLINE Floats arcsine(Floats x) { return hn::Asin(FloatTag(), x); }
HWY_INLINE Floats arccosine(Floats x) { return hn::Acos(FloatTag(), x); }
HWY_INLINE Floats arctangent(Floats x) { return hn::Atan(FloatTag(), x); }

template <Fn kFn>
double library_function(double x) {
  if constexpr (kFn == Fn::Exp) return std::exp(x);
  if constexpr (kFn == Fn::Log) return std::log(x);
  if constexpr (kFn == Fn::Sin) return std::sin(x);
  if constexpr (kFn == Fn::Cos) return std::cos(x);
  if constexpr (kFn == Fn::Tanh) return std::tanh(x);
}

template <Fn kFn, class Tag>
HWY_INLINE auto vector_function(Tag tag, hn::Vec<Tag> x) {
  if constexpr (kFn == Fn::Exp) return hn::Exp(tag, x);
  if constexpr (kFn == Fn::Log) return hn::Log(tag, x);
  if constexpr (kFn == Fn::Sin) return hn::Sin(tag, x);
  if constexpr (kFn == Fn::Cos) return hn::Cos(tag, x);
  if constexpr (kFn == Fn::Tanh) return hn::Tanh(tag, x);
}

/// Highway's functions of doubles hold within a range. Other elements take the library's.
template <Fn kFn>
HWY_FLATTEN void of_doubles(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const hn::ScalableTag<double> tag;
  constexpr int64_t kLanes = kFloatLanes / 2;
  const auto low = hn::Set(tag, kFn == Fn::Log ? std::numeric_limits<double>::min() : -700);
  const auto high = hn::Set(tag, kFn == Fn::Log ? std::numeric_limits<double>::max() : 700);
  const Column a = columns[step.args[0]];
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t lanes = std::min(kLanes, count - i);
    double in[kLanes];
    double results[kLanes];
    if (lanes < kLanes) std::fill(std::copy_n(a.at<double>(i), lanes, in), in + kLanes, 1.0);
    const auto x = hn::LoadU(tag, lanes < kLanes ? in : a.at<double>(i));
    const auto y = vector_function<kFn>(tag, x);
    if (lanes == kLanes && hn::AllTrue(tag, hn::And(hn::Ge(x, low), hn::Le(x, high)))) {
      hn::StoreU(y, tag, static_cast<double*>(out) + i);
      continue;
    }
    hn::StoreU(x, tag, in);
    hn::StoreU(y, tag, results);
    for (int64_t j = 0; j < lanes; ++j) {
      const double e = in[j];
      static_cast<double*>(out)[i + j] =
          e >= hn::GetLane(low) && e <= hn::GetLane(high) ? results[j] : library_function<kFn>(e);
    }
  }
}

StepLoop find_cast(DType from, DType to) {
  using SignedTag = hn::Rebind<int8_t, FloatTag>;
  if (to == DType::F32) {
    if (from == DType::F16) return &widen<HalfTag>;
    if (from == DType::BF16) return &widen_bfloats;
    if (from == DType::U8 || from == DType::Bool) return &widen<FlagTag>;
    if (from == DType::I8) return &widen<SignedTag>;
  } else if (from == DType::F32) {
    if (to == DType::F16) return &narrow<HalfTag>;
    if (to == DType::I32) return &unary<truncate>;
    if (to == DType::U8) return &narrow<FlagTag>;
    if (to == DType::I8) return &narrow<SignedTag>;
  }
  return nullptr;
}

}  // namespace

StepLoop find_loop(Fn fn, DType from, DType to) {
  if (fn == Fn::Cast) return find_cast(from, to);
  if (from == DType::F64 && fn == Fn::Exp) return &of_doubles<Fn::Exp>;
  if (from == DType::F64 && fn == Fn::Log) return &of_doubles<Fn::Log>;
  if (from == DType::F64 && fn == Fn::Sin) return &of_doubles<Fn::Sin>;
  if (from == DType::F64 && fn == Fn::Cos) return &of_doubles<Fn::Cos>;
  if (from == DType::F64 && fn == Fn::Tanh) return &of_doubles<Fn::Tanh>;
  if (from != DType::F32) return nullptr;
  switch (fn) {
      // clang-format off
    case Fn::Neg: return &unary<negate>;
    case Fn::Abs: return &unary<magnitude>;
    case Fn::Floor: return &unary<floor>;
    case Fn::Ceil: return &unary<ceil>;
    case Fn::Round: return &unary<round>;
    case Fn::Sqrt: return &unary<sqrt>;
    case Fn::Exp: return &unary<exp>;
    case Fn::Log: return &unary<log>;
    case Fn::Erf: return &unary<erf>;
    case Fn::Tanh: return &unary<tanh>;
    case Fn::Sigmoid: return &unary<sigmoid>;
    case Fn::Softplus: return &unary<softplus>;
    case Fn::Gelu: return &unary<gelu>;
    case Fn::GeluTanh: return &unary<gelu_tanh>;
    case Fn::Silu: return &unary<silu>;
    case Fn::HardSwish: return &unary<hard_swish>;
    case Fn::Sin: return &unary<sine<false>>;
    case Fn::Cos: return &unary<sine<true>>;
    case Fn::Asin: return &unary<arcsine>;
    case Fn::Acos: return &unary<arccosine>;
    case Fn::Atan: return &unary<arctangent>;
    case Fn::Add: return &binary<fold<Combine::Sum>>;
    case Fn::Sub: return &binary<subtract>;
    case Fn::Mul: return &binary<multiply>;
    case Fn::Div: return &binary<divide>;
    case Fn::Min: return &binary<fold<Combine::Min>>;
    case Fn::Max: return &binary<fold<Combine::Max>>;
    case Fn::Equal: return &compare<equal>;
    case Fn::Less: return &compare<less>;
    case Fn::LessEqual: return &compare<less_equal>;
    case Fn::Select: return &select;
    default: return nullptr;
      // clang-format on
  }
}

#endif

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

StepLoop vector_loop(Fn fn, DType from, DType to) { return UNBENT_DISPATCH(find_loop)(fn, from, to); }

}  // namespace unbent::kernels
#endif
