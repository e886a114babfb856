#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map/paired_loops.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/activation-inl.h"
#include "kernels/cpu/map/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Keeps NaN.
template <class T>
void clamp(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Spread<T> in(columns[step.args[0]], count);
  const T low = *columns[step.args[1]].at<T>(0);
  const T high = *columns[step.args[2]].at<T>(0);
  const int64_t run = columns[step.args[0]].mask == Column::kVarying ? count : Spread<T>::kCopies;
  for (int64_t first = 0; first < count; first += run) {
    const T* from = in.at(first);
    T* to = static_cast<T*>(out) + first;
    const int64_t length = std::min(run, count - first);
#pragma GCC ivdep
    for (int64_t i = 0; i < length; ++i) {
      const T raised = from[i] < low ? low : from[i];
      to[i] = raised > high ? high : raised;
    }
  }
}

template <class Tag>
HWY_INLINE void multiply_then_add(Tag tag, Column a, Column b, Column c, int64_t i, void* out) {
  using T = hn::TFromD<Tag>;
  const auto product = rounded_product(hn::LoadU(tag, a.at<T>(i)), hn::LoadU(tag, b.at<T>(i)));
  hn::StoreU(product + hn::LoadU(tag, c.at<T>(i)), tag, static_cast<T*>(out) + i);
}

template <class T>
void multiply_and_add(const MapStep& step, const Column* columns, void* out, int64_t count) {
  constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  const auto [a, b, c] = std::array{columns[step.args[0]], columns[step.args[1]], columns[step.args[2]]};
  int64_t i = 0;
  const auto take_few = [&](int64_t end) HWY_ATTR {
    for (; i + 4 <= end && kLanes > 4; i += 4) multiply_then_add(hn::CappedTag<T, 4>(), a, b, c, i, out);
    for (; i < end; ++i) multiply_then_add(hn::CappedTag<T, 1>(), a, b, c, i, out);
  };
  // A store across two cache lines takes as long as two.
  take_few(std::min<int64_t>(count, -(reinterpret_cast<uintptr_t>(out) / sizeof(T)) % kLanes));
  HWY_UNROLL(2)
  for (; i + kLanes <= count; i += kLanes) multiply_then_add(hn::ScalableTag<T>(), a, b, c, i, out);
  take_few(count);
}

}  // namespace

StepLoop multiply_add_loop(DType dtype) {
  return dtype == DType::F32   ? multiply_and_add<float>
         : dtype == DType::F64 ? multiply_and_add<double>
                               : nullptr;
}

StepLoop clamp_loop(DType dtype) {
  switch (dtype) {
      // clang-format off
    case DType::F32: return clamp<float>;
    case DType::F64: return clamp<double>;
    case DType::I32: return clamp<int32_t>;
    case DType::I64: return clamp<int64_t>;
    case DType::I8: return clamp<int8_t>;
    case DType::U8: return clamp<uint8_t>;
    default: return nullptr;
      // clang-format on
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

StepLoop multiply_add_loop(DType dtype) { return UNBENT_DISPATCH(multiply_add_loop)(dtype); }

StepLoop clamp_loop(DType dtype) { return UNBENT_DISPATCH(clamp_loop)(dtype); }

}  // namespace unbent::kernels
#endif
