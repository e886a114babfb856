#include <bit>
#include <cmath>
#include <limits>

#include "base/elements.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map/cast_loops.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/map/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    // With no branch, so that it is vectorised.
    if constexpr (sizeof(To) < sizeof(int32_t)) {
      const From bounded = std::min<From>(std::max<From>(value, Limits::min()), Limits::max());
      return static_cast<To>(static_cast<int32_t>(std::isnan(value) ? 0 : bounded));
    }
    const bool is_high = value >= static_cast<From>(Limits::max());
    const From kept = is_high || std::isnan(value) ? 0 : std::max(value, static_cast<From>(Limits::min()));
    return static_cast<To>(kept) | (is_high ? Limits::max() : 0);
  }
  return static_cast<To>(value);
}

template <class To>
struct Convert {
  template <class From>
  To operator()(From value) const {
    return convert<To>(value);
  }
};

/// Gives use(T{}) for the dtypes that are common enough to have loops of their own, else null.
template <class Use>
StepLoop with_common_type(DType dtype, Use use) {
  switch (dtype) {
    case DType::F32:
      return use(float{});
    case DType::F64:
      return use(double{});
    case DType::I32:
      return use(int32_t{});
    case DType::I64:
      return use(int64_t{});
    case DType::U64:
      return use(uint64_t{});
    case DType::U32:
      return use(uint32_t{});
    case DType::U16:
      return use(uint16_t{});
    case DType::I16:
      return use(int16_t{});
    case DType::I8:
      return use(int8_t{});
    case DType::U8:
    case DType::Bool:
      return use(uint8_t{});
    default:
      return nullptr;
  }
}

template <class Wide>
void cast_through(const MapStep& step, const Column* columns, void* out, int64_t count) {
  constexpr int64_t kBatch = 128;
  const Column in = columns[step.args[0]];
  const auto from_size = static_cast<int64_t>(size_of(step.from));
  for (int64_t i = 0; i < count; i += kBatch) {
    Wide batch[kBatch];
    const std::span<Wide> wide(batch, std::min(kBatch, count - i));
    load(step.from, in.at<std::byte>(i * from_size), in.mask & 1, wide);
    store(step.to, std::span<const Wide>(wide), static_cast<std::byte*>(out) + i * size_of(step.to));
  }
}

uint16_t to_bfloat(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
  return static_cast<uint16_t>((std::isnan(value) ? bits | 0x400000 : rounded) >> 16);
}

/// By way of float32 it would be rounded twice.
uint16_t to_half(double value) {
  const double size = std::abs(value);
  const auto bits = std::bit_cast<uint64_t>(size);
  const uint64_t normal =
      (bits - (uint64_t{1023 - 15} << 52) + (uint64_t{1} << 41) - 1 + (bits >> 42 & 1)) >> 42;
  // The last place of this sum is that of a denormal float16.
  const uint64_t denormal = std::bit_cast<uint64_t>(size + 0x1p28) - std::bit_cast<uint64_t>(0x1p28);
  const uint64_t finite = size < 0x1p-14 ? denormal : normal;
  const uint64_t beyond = std::isnan(value) ? 0x7E00 : 0x7C00;
  return static_cast<uint16_t>((size < 65520 ? finite : beyond) |
                               (std::bit_cast<uint64_t>(value) >> 48 & 0x8000));
}

}  // namespace

StepLoop cast_loop(DType from, DType to) {
  if (from == DType::F64 && to == DType::F16)
    return loop_of<double>([](double value) { return to_half(value); });
  if (from == DType::BF16 && to == DType::F32) {
    return loop_of<uint16_t>([](uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); });
  }
  if (from == DType::F32 && to == DType::BF16)
    return loop_of<float>([](float value) { return to_bfloat(value); });
  const StepLoop loop = with_common_type(from, [=]<class From>(From) {
    if (to == DType::Bool) return loop_of<From>([](From value) -> Flag { return value != 0; });
    return with_common_type(to, []<class To>(To) -> StepLoop {
      // From an integer, the bits are the same whether they are to be signed or not.
      if constexpr (std::is_integral_v<From> && std::is_integral_v<To>)
        return &scalar_loop<Convert<std::make_unsigned_t<To>>, From>;
      else
        return &scalar_loop<Convert<To>, From>;
    });
  });
  if (loop != nullptr) return loop;
  if (is_float(from)) return &cast_through<double>;
  // An integer that is too long for a double would be rounded twice on its way to a float.
  if (is_float(to) && from == DType::U64) return nullptr;
  return &cast_through<int64_t>;
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

StepLoop cast_loop(DType from, DType to) { return UNBENT_DISPATCH(cast_loop)(from, to); }

}  // namespace unbent::kernels
#endif
