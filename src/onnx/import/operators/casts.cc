#include "onnx/import/operators/reading.h"
#include "ops/text.h"

namespace unbent::onnx {
namespace {

/// float8e8m0 is a float32's exponent, so rounding is a carry out of the fraction.
Expr to_exponent(const Context& c, const Expr& x) {
  constexpr int kFractionBits = 23;
  constexpr int kHalf = 1 << (kFractionBits - 1);  // As a denormal, also the least float8e8m0.
  constexpr int kNan = 255;
  const std::string_view mode = choice(c, "round_mode", {"up", "down", "nearest"});
  const int carry = mode == "up" ? 2 * kHalf - 1 : mode == "nearest" ? kHalf : 0;
  const Expr single = x.to(DType::F32);
  const Expr bits = single.convert(Fn::Bitcast, DType::U32) & INT32_MAX;
  Expr code = where(bits <= kHalf, 0, combine(Fn::ShiftRight, bits + carry, kFractionBits));
  code = c.flag("saturate", true) ? minimum(code, kNan - 1) : where(bits < kHalf, kNan, code);
  return where(single.apply(Fn::IsNan), kNan, code).to(DType::U8).convert(Fn::Bitcast, DType::F8E8M0);
}

Expr converted(const Context& c, const Expr& x, DType dtype) {
  if (x->dtype() == dtype) return x;
  if (x->dtype() == DType::String || dtype == DType::String)
    return x.with(c.b.add(ops::CastText(dtype), {x}));
  if (dtype == DType::F8E8M0) return to_exponent(c, x);
  // Past their range, integers narrower than a byte wrap, as in ONNX's reference.
  if (is_integer(dtype) && dtype > DType::BF16 && is_float(x->dtype())) return x.to(DType::I32).to(dtype);
  // Unlike a plain Cast, this one still rounds when halves are computed in float32.
  if (dtype == DType::F16 || dtype == DType::BF16) return x.convert(Fn::CastUnsaturated, dtype);
  const bool is_float8 = dtype >= DType::F8E4M3FN && dtype <= DType::F8E5M2FNUZ;
  return is_float8 && !c.flag("saturate", true) ? x.convert(Fn::CastUnsaturated, dtype) : x.to(dtype);
}

void cast(Context& c) { c.set_output(converted(c, input(c, 0), c.dtype("to"))); }
void cast_like(Context& c) { c.set_output(converted(c, input(c, 0), c.input(1)->dtype())); }
void bit_cast(Context& c) { c.set_output(input(c, 0).convert(Fn::Bitcast, c.dtype("to"))); }

constexpr Operator kTable[] = {
    {"BitCast", bit_cast, {1, "to"}},
    {"Cast", cast, {1, "round_mode saturate to"}, 6},
    {"CastLike", cast_like, {2, "round_mode saturate"}},
};

}  // namespace

Operators cast_operators() { return kTable; }

}  // namespace unbent::onnx
