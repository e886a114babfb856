// Elementary functions of float vectors. NaN gives NaN, and infinities give what the defining
// formula gives. Coefficients are weighted minimax fits. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_MATH_INL_H
#undef UNBENT_MATH_INL_H
#else
#define UNBENT_MATH_INL_H
#endif

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// Horner's rule; the highest power comes first.
template <class... Lower>
HWY_INLINE Floats polynomial(Floats x, float highest, Lower... lower) {
  Floats sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(lower))), ...);
  return sum;
}

inline constexpr float kLog2E = 1.44269504F;
/// ln 2 in two parts: a product of the first with an exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;
/// Adding this rounds to an integer, which then sits in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

HWY_INLINE Floats power_of_two(Ints biased_exponent) {
  return hn::BitCast(FloatTag(), hn::ShiftLeft<23>(biased_exponent));
}

/// Below this, e^x rounds to 0.
inline constexpr float kLeastExponent = -104.0F;

/// `gain` times e^x over 2^n, for the integer n nearest to x / ln 2.
HWY_INLINE Floats exp_mantissa(Floats x, Floats n, float gain = 1) {
  const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  return polynomial(r, gain * 0.00829032622F, gain * 0.0418982059F, gain * 0.166676372F, gain * 0.499991477F,
                    gain * 0.999999702F, gain);
}

/// Relative error below 3e-7.
HWY_INLINE Floats exp(Floats x) {
#if HWY_TARGET <= HWY_AVX3
  x = at_most(at_least(x, splat(kLeastExponent)), splat(89.0F));
  const Floats n = hn::MulAdd(x, splat(kLog2E), splat(kRounder)) - splat(kRounder);
  return Floats{_mm512_maskz_scalef_ps(0xFFFF, exp_mantissa(x, n).raw, n.raw)};
#else
  // A product that underflows takes several times as long.
  const auto vanishes = hn::Lt(x, splat(kLeastExponent));
  x = at_most(hn::IfThenZeroElse(vanishes, x), splat(89.0F));
  const Floats rounded = hn::MulAdd(x, splat(kLog2E), splat(kRounder + 254));
  const Floats mantissa = exp_mantissa(x, hn::Sub(rounded, splat(kRounder + 254)));
  // Two factors reach both the denormals and infinity.
  const Ints exponents = hn::And(hn::BitCast(IntTag(), rounded), hn::Set(IntTag(), 511));
  const Ints half = hn::ShiftRight<1>(exponents);
  return hn::Mul(hn::Mul(mantissa, power_of_two(half)),
                 hn::IfThenZeroElse(vanishes, power_of_two(hn::Sub(exponents, half))));
#endif
}

/// e^x for x <= 0. Where float32 has only 0 for it, as under a mask, no denormal is made on the way.
HWY_INLINE Floats exp_nonpositive(Floats x) {
  const auto vanishes = hn::Lt(x, splat(kLeastExponent));
  x = hn::IfThenZeroElse(vanishes, x);
  // The power of two is 2^64 too large, so that it is normal even where the result is not.
  constexpr float kShift = kRounder + 127 + 64;
  const Floats rounded = hn::MulAdd(x, splat(kLog2E), splat(kShift));
  const Floats mantissa = exp_mantissa(x, hn::Sub(rounded, splat(kShift)), 0x1p-64F);
  return hn::Mul(mantissa, hn::IfThenZeroElse(vanishes, power_of_two(hn::BitCast(IntTag(), rounded))));
}

/// Relative error below 3e-7.
HWY_INLINE Floats log(Floats x) {
  const auto denormal = hn::Lt(x, splat(std::numeric_limits<float>::min()));
  const Floats normal = hn::Abs(hn::IfThenElse(denormal, hn::Mul(x, splat(0x1p24F)), x));
  // normal = 2^n (1 + f), where 1 + f lies between the roots of 1/2 and 2.
  const Ints root_of_half = hn::Set(IntTag(), 0x3F3504F3);
  const Ints offset = hn::Sub(hn::BitCast(IntTag(), normal), root_of_half);
  const Floats n =
      hn::Sub(hn::ConvertTo(FloatTag(), hn::ShiftRight<23>(offset)), hn::IfThenElseZero(denormal, splat(24)));
  const Ints mantissa = hn::Add(hn::And(offset, hn::Set(IntTag(), 0x7FFFFF)), root_of_half);
  const Floats f = hn::Sub(hn::BitCast(FloatTag(), mantissa), splat(1));
  const Floats tail = polynomial(f, -0.0762481317F, 0.129079446F, -0.132435173F, 0.141813233F, -0.166089609F,
                                 0.200019956F, -0.250015885F, 0.333333254F, -0.499999881F);
  const Floats small = hn::MulAdd(hn::Mul(f, f), tail, hn::Mul(n, splat(kLn2Low)));
  Floats result = hn::MulAdd(n, splat(kLn2High), hn::Add(f, small));
  result = hn::IfThenElse(hn::Eq(x, splat(kInfinity)), x, result);
  result = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-kInfinity), result);
  return hn::IfThenElse(hn::Ge(x, splat(0)), result, splat(kNaN));
}

/// from - root^8. The eighth root of a Gaussian tail is close to a polynomial, so needs no exp.
HWY_INLINE Floats minus_eighth_power(float from, Floats root) {
  const Floats square = hn::Mul(root, root);
  const Floats fourth = hn::Mul(square, square);
  return hn::NegMulAdd(fourth, fourth, splat(from));
}

/// Relative error below 3e-7.
HWY_INLINE Floats erf(Floats x) {
  const Floats a = at_most(hn::Abs(x), splat(4));
  const Floats inner = hn::Mul(a, polynomial(hn::Mul(a, a), 7.85365846e-05F, -0.000801013899F, 0.00518832216F,
                                             -0.0268538091F, 0.112835854F, -0.37612626F, 1.12837911F));
  const Floats outer =
      minus_eighth_power(1, polynomial(a, 0.000149840489F, -0.00246963883F, 0.0129254693F, -0.0113726826F,
                                       -0.0614274181F, -0.145059913F, 1.00083458F));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, splat(1)), inner, outer), x);
}

/// Relative error below 3e-7.
HWY_INLINE Floats tanh(Floats x) {
  const Floats a = at_most(hn::Abs(x), splat(10));
  const Floats inner = hn::Mul(a, polynomial(hn::Mul(a, a), -0.00570475776F, 0.0206388943F, -0.0537396595F,
                                             0.133314416F, -0.333332807F, 1.0F));
  const Floats e = exp_nonpositive(hn::Mul(a, splat(-2)));
  const Floats outer = hn::Div(hn::Sub(splat(1), e), hn::Add(splat(1), e));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, splat(0.625F)), inner, outer), x);
}

/// Relative error below 4e-7.
HWY_INLINE Floats sigmoid(Floats x) {
  const Floats e = exp_nonpositive(hn::Or(x, splat(-0.0F)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), e, splat(1)), hn::Add(splat(1), e));
}

/// x / (1 + e^y). The power becomes infinite before the quotient of an x near y could be denormal.
HWY_INLINE Floats over_one_plus_exp(Floats x, Floats y) {
  y = at_most(at_least(y, splat(-80.0F)), splat(89.0F));
  const Floats rounded = hn::MulAdd(y, splat(kLog2E), splat(kRounder + 127));
  const Floats mantissa = exp_mantissa(y, hn::Sub(rounded, splat(kRounder + 127)));
  return hn::Div(x, hn::MulAdd(mantissa, power_of_two(hn::BitCast(IntTag(), rounded)), splat(1)));
}

HWY_INLINE Floats silu(Floats x) { return over_one_plus_exp(x, hn::Neg(x)); }

/// x (1 + erf(x / sqrt 2)) / 2, with an error below 6e-7 max(1, |x|).
HWY_INLINE Floats gelu(Floats x) {
  const Floats root =
      polynomial(hn::Min(hn::Abs(x), splat(6)), 3.47361265e-06F, -3.86625688e-05F, -2.51417259e-05F,
                 0.00159326277F, -0.000742755132F, -0.0319010988F, -0.0914610699F, 0.917004049F);
  const Floats from_middle = hn::Xor(minus_eighth_power(0.5F, root), hn::And(x, splat(-0.0F)));
  return hn::Mul(x, hn::Add(from_middle, splat(0.5F)));
}

/// x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2.
HWY_INLINE Floats gelu_tanh(Floats x) {
  return over_one_plus_exp(x, hn::Mul(x, polynomial(hn::Mul(x, x), -0.0713548163F, -1.59576912F)));
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
