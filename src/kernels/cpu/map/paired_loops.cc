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

void scale_and_shift(const MapStep& step, const Column* columns, void* out, int64_t count) {
  const Column in = columns[step.args[0]];
  const Floats factor = splat(*columns[step.args[1]].at<float>(0));
  const Floats shift = splat(*columns[step.args[2]].at<float>(0));
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    part.store(rounded_product(part.load(in.at<float>(i)), factor) + shift, static_cast<float*>(out) + i);
  });
}

}  // namespace

StepLoop paired_loop(Fn first, Fn second, DType dtype) {
  if (first == Fn::Mul && second == Fn::Add && dtype == DType::F32) return scale_and_shift;
  if (first != Fn::Max || second != Fn::Min) return nullptr;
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

StepLoop paired_loop(Fn first, Fn second, DType dtype) {
  return UNBENT_DISPATCH(paired_loop)(first, second, dtype);
}

}  // namespace unbent::kernels
#endif
