#include "kernels/cpu/reduce/byte_sums.h"

#include <algorithm>

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/byte_sums.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kStrip = 64;

/// Of `count` columns, which the compiler vectorises best where that is kStrip. The bytes are unsigned once
/// flipped.
HWY_INLINE void sum_columns(const uint8_t* x, int64_t length, int64_t stride, int64_t count, uint8_t flip,
                            int32_t* totals) {
  constexpr int64_t kFitting = UINT16_MAX / UINT8_MAX;
  for (int64_t top = 0; top < length; top += kFitting) {
    uint16_t sums[kStrip] = {};
    for (int64_t row = top; row < std::min(top + kFitting, length); ++row) {
      for (int64_t i = 0; i < count; ++i) sums[i] += x[row * stride + i] ^ flip;
    }
    for (int64_t i = 0; i < count; ++i) totals[i] += sums[i];
  }
}

}  // namespace

HWY_FLATTEN void sum_bytes(const Strided& in, DType dtype, void* out, int64_t out_stride) {
  const auto [outer, length, inner] = std::array{in.shape[0], in.shape[1], in.shape[2]};
  const int64_t stride = in.strides[1];
  const uint8_t flip = in.dtype == DType::I8 ? 128 : 0;
  for (int64_t row = 0; row < outer; ++row) {
    for (int64_t first = 0; first < inner; first += kStrip) {
      const uint8_t* x = in.as<uint8_t>() + row * in.strides[0] + first;
      const int64_t count = std::min(kStrip, inner - first);
      int32_t totals[kStrip] = {};
      if (stride == 1) {
        // A row is summed as the columns of whole strips.
        const int64_t strips = length / kStrip;
        sum_columns(x, strips, kStrip, kStrip, flip, totals);
        int32_t total = 0;
        for (const int32_t each : totals) total += each;
        for (int64_t i = strips * kStrip; i < length; ++i) total += x[i] ^ flip;
        totals[0] = total;
      } else {
        count == kStrip ? sum_columns(x, length, stride, kStrip, flip, totals)
                        : sum_columns(x, length, stride, count, flip, totals);
      }
      with_native_type(dtype, [&, excess = static_cast<int32_t>(flip * length)]<class T>(T) HWY_ATTR {
        T* to = static_cast<T*>(out) + row * out_stride + first;
        for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(totals[i] - excess);
      });
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void sum_bytes(const Strided& in, DType dtype, void* out, int64_t out_stride) {
  UNBENT_DISPATCH(sum_bytes)(in, dtype, out, out_stride);
}

}  // namespace unbent::kernels
#endif
