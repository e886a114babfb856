// Copies of a block of keys or values. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_ATTENTION_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_ATTENTION_BLOCK_INL_H
#undef UNBENT_ATTENTION_BLOCK_INL_H
#else
#define UNBENT_ATTENTION_BLOCK_INL_H
#endif

#include "base/memory.h"
#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// A panel's scores for a block of keys stay in the first cache.
inline constexpr int64_t kBlockKeys = 128;

HWY_INLINE Floats inverse_norm(Floats sum_of_squares, float least) {
  return hn::Div(splat(1), at_least(hn::Sqrt(sum_of_squares), splat(least)));
}

/// An odd number of cache lines.
inline int64_t copy_stride(int64_t columns) {
  constexpr int64_t kLineFloats = kAlignment / sizeof(float);
  return (ceil_div(columns, kLineFloats) | 1) * kLineFloats;
}

/// Pads each row with zeros to whole vectors.
inline StridedMatrix copy_rows(StridedMatrix from, int64_t rows, int64_t columns, float* to) {
  const int64_t stride = copy_stride(columns);
  const int64_t whole = from.column_stride == 1 ? columns / kFloatLanes * kFloatLanes : 0;
  for (int64_t row = 0; row < rows; ++row) {
    const float* source = from.at(row);
    float* target = to + row * stride;
    for (int64_t i = 0; i < whole; i += kFloatLanes) store_floats(load_floats(source + i), target + i);
    for (int64_t i = whole; i < round_up(columns, kFloatLanes); ++i)
      target[i] = i < columns ? *from.at(row, i) : 0;
  }
  return {to, stride, 1};
}

inline void normalise_rows(float* copy, int64_t rows, int64_t columns, float least_norm) {
  const int64_t stride = copy_stride(columns);
  const auto square = [](Floats x, int64_t, Floats sum) HWY_ATTR { return hn::MulAdd(x, x, sum); };
  float factors[kBlockKeys];
  for (int64_t row = 0; row < rows; row += kFloatLanes) {
    const Floats squares = reduce_rows({copy + row * stride, stride, 1}, rows - row, columns, square);
    store_floats(inverse_norm(squares, least_norm), factors + row);
  }
  for (int64_t row = 0; row < rows; ++row, copy += stride) {
    const Floats factor = splat(factors[row]);
    for (int64_t i = 0; i < columns; i += kFloatLanes)
      store_floats(hn::Mul(load_floats(copy + i), factor), copy + i);
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
