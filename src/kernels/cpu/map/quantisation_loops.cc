#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/map/steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map/quantisation_loops.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/activation-inl.h"
#include "kernels/cpu/map/narrow-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

StepLoop find_quantisation_loop(DType /*from*/, DType /*to*/, bool /*divides*/) { return nullptr; }
StepLoop quantising_loop() { return nullptr; }
StepLoop dequantising_sum_loop(DType /*from*/) { return nullptr; }

#else
namespace {

template <class Part>
HWY_INLINE void store_low_bytes(Ints words, Part part, void* out, int64_t i) {
  const hn::Rebind<uint8_t, FloatTag> tag;
#if HWY_TARGET <= HWY_AVX3
  // Highway takes several shuffles for it without VBMI.
  const hn::Vec128<uint8_t> bytes{_mm512_maskz_cvtepi32_epi8(0xFFFF, words.raw)};
#else
  const auto bytes = hn::TruncateTo(tag, hn::BitCast(hn::RebindToUnsigned<FloatTag>(), words));
#endif
  store_narrow(bytes, tag, part, static_cast<uint8_t*>(out) + i);
}

template <class Part, class Code>
HWY_INLINE Floats load_codes(Part part, const Code* from) {
  return hn::ConvertTo(FloatTag(),
                       hn::PromoteTo(IntTag(), load_narrow(hn::Rebind<Code, FloatTag>(), part, from)));
}

/// `To` is float, or uint8_t for the bits of either kind of code.
template <class From, class To, bool kDivides>
HWY_FLATTEN void requantise(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column in = columns[step.args[0]];
  const Quantisation q = step.quantisation;
  const auto convert = [=](int64_t i, auto part) HWY_ATTR {
    const auto store_value = [&](Floats code) HWY_ATTR {
      part.store(hn::Mul(hn::Sub(code, splat(q.subtracted)), splat(q.factor)), static_cast<float*>(out) + i);
    };
    if constexpr (std::is_same_v<From, float>) {
      Floats x = part.load(in.at<float>(i));
      if (kDivides) x = hn::Div(x, splat(q.divisor));
      // The bounds are whole, so they may come first; then one addition rounds.
      const float low = q.lowest - q.added;
      const Floats rounded = hn::Min(hn::Max(x, splat(low)), splat(low + UINT8_MAX)) + splat(kRounder);
      if constexpr (std::is_same_v<To, float>) {
        store_value(hn::IfThenZeroElse(hn::IsNaN(x), rounded - splat(kRounder - q.added)));
      } else {
        const Ints code = hn::BitCast(IntTag(), rounded) + hn::Set(IntTag(), static_cast<int32_t>(q.added));
        store_low_bytes(hn::IfThenZeroElse(hn::RebindMask(IntTag(), hn::IsNaN(x)), code), part, out, i);
      }
    } else {
      store_value(load_codes(part, in.at<From>(i)));
    }
  };
  // The work is so little that the loop itself would be the limit, were it not unrolled.
  int64_t done = 0;
  for (; done + 4 * kFloatLanes <= count; done += 4 * kFloatLanes) {
    UNBENT_UNROLLED for (int v = 0; v < 4; ++v) convert(done + v * kFloatLanes, WholeVector());
  }
  for_vectors(count - done, [=](int64_t i, auto part) HWY_ATTR { convert(done + i, part); });
}

void quantise_by_operands(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column in = columns[step.args[0]];
  const Column divisors = columns[step.args[1]];
  const Column added = columns[step.args[2]];
  if ((divisors.mask | added.mask) == Column::kUniform && Quantisation::can_add(*added.at<float>(0))) {
    MapStep uniform = step;
    uniform.quantisation.divisor = *divisors.at<float>(0);
    uniform.quantisation.added = *added.at<float>(0);
    return requantise<float, uint8_t, true>(uniform, columns, out, count);
  }
  const Floats lowest = splat(step.quantisation.lowest);
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    const Floats x = hn::Round(part.load(in.at<float>(i)) / part.load(divisors.at<float>(i))) +
                     part.load(added.at<float>(i));
    const Floats code =
        hn::IfThenZeroElse(hn::IsNaN(x), hn::Min(hn::Max(x, lowest), lowest + splat(UINT8_MAX)));
    store_low_bytes(hn::ConvertTo(IntTag(), code), part, out, i);
  });
}

template <class From>
void dequantise_and_add(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column in = columns[step.args[0]];
  const Column added = columns[step.args[1]];
  const Quantisation q = step.quantisation;
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    const Floats value =
        rounded_product(load_codes(part, in.at<From>(i)) - splat(q.subtracted), splat(q.factor));
    part.store(value + part.load(added.at<float>(i)), static_cast<float*>(out) + i);
  });
}

}  // namespace

StepLoop dequantising_sum_loop(DType from) {
  return from == DType::U8 ? dequantise_and_add<uint8_t> : dequantise_and_add<int8_t>;
}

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

StepLoop dequantising_sum_loop(DType from) { return UNBENT_DISPATCH(dequantising_sum_loop)(from); }

}  // namespace unbent::kernels
#endif
