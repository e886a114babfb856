#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/map/steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map/quantisation_loops.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/map/narrow-inl.h"
#include "kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

StepLoop find_quantisation_loop(DType /*from*/, DType /*to*/, bool /*divides*/) { return nullptr; }
StepLoop quantising_loop() { return nullptr; }

#else
namespace {

HWY_INLINE auto low_bytes(hn::Vec<hn::RebindToUnsigned<FloatTag> > words) {
#if HWY_TARGET <= HWY_AVX3
  // Highway takes several shuffles for it without VBMI.
  return hn::Vec128<uint8_t>{_mm512_maskz_cvtepi32_epi8(0xFFFF, words.raw)};
#else
  return hn::TruncateTo(hn::Rebind<uint8_t, FloatTag>(), words);
#endif
}

/// `To` is float, or uint8_t for the bits of either kind of code.
template <class From, class To, bool kDivides>
void requantise(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column in = columns[step.args[0]];
  const Quantisation q = step.quantisation;
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    Floats code;
    if constexpr (std::is_same_v<From, float>) {
      Floats x = part.load(in.at<float>(i));
      if (kDivides) x = hn::Div(x, splat(q.divisor));
      code = hn::IfThenZeroElse(hn::IsNaN(x), hn::Min(hn::Max(hn::Round(x) + splat(q.added), splat(q.lowest)),
                                                      splat(q.lowest + UINT8_MAX)));
    } else {
      const hn::Rebind<From, FloatTag> bytes;
      code = hn::ConvertTo(FloatTag(), hn::PromoteTo(IntTag(), load_narrow(bytes, part, in.at<From>(i))));
    }
    if constexpr (std::is_same_v<To, float>) {
      part.store(hn::Mul(hn::Sub(code, splat(q.subtracted)), splat(q.factor)), static_cast<float*>(out) + i);
    } else {
      const hn::Rebind<uint8_t, FloatTag> bytes;
      const auto low_bits = hn::BitCast(hn::RebindToUnsigned<FloatTag>(), hn::Add(code, splat(kRounder)));
      store_narrow(low_bytes(low_bits), bytes, part, static_cast<uint8_t*>(out) + i);
    }
  });
}

void quantise_by_operands(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column in = columns[step.args[0]];
  const Column divisors = columns[step.args[1]];
  const Column added = columns[step.args[2]];
  const Floats lowest = splat(step.quantisation.lowest);
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    const Floats x = hn::Round(part.load(in.at<float>(i)) / part.load(divisors.at<float>(i))) +
                     part.load(added.at<float>(i));
    const Floats code =
        hn::IfThenZeroElse(hn::IsNaN(x), hn::Min(hn::Max(x, lowest), lowest + splat(UINT8_MAX)));
    const auto whole = hn::BitCast(hn::RebindToUnsigned<FloatTag>(), hn::ConvertTo(IntTag(), code));
    store_narrow(low_bytes(whole), hn::Rebind<uint8_t, FloatTag>(), part, static_cast<uint8_t*>(out) + i);
  });
}

}  // namespace

StepLoop quantising_loop() { return quantise_by_operands; }

StepLoop find_quantisation_loop(DType from, DType to, bool divides) {
  if (from == DType::U8) return requantise<uint8_t, float, false>;
  if (from == DType::I8) return requantise<int8_t, float, false>;
  if (to == DType::F32) return divides ? requantise<float, float, true> : requantise<float, float, false>;
  return divides ? requantise<float, uint8_t, true> : requantise<float, uint8_t, false>;
}

#endif

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

StepLoop quantisation_loop(DType from, DType to, bool divides) {
  return UNBENT_DISPATCH(find_quantisation_loop)(from, to, divides);
}

StepLoop quantising_loop() { return UNBENT_DISPATCH(quantising_loop)(); }

}  // namespace unbent::kernels
#endif
