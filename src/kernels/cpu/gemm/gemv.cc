#include "kernels/cpu/gemm/gemv.h"

#include <algorithm>

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/gemv.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Calls visit(load, store) for each vector of a span, of which the last may be a part.
template <class Visit>
HWY_INLINE void for_each_vector(int64_t count, Visit visit) {
  int64_t i = 0;
  for (; i + kFloatLanes <= count; i += kFloatLanes) {
    visit([i](const float* from) HWY_ATTR { return load_floats(from + i); },
          [i](Floats value, float* to) HWY_ATTR { store_floats(value, to + i); });
  }
  if (i == count) return;
  visit([=](const float* from) HWY_ATTR { return load_first(from + i, count - i); },
        [=](Floats value, float* to) HWY_ATTR { store_first(value, to + i, count - i); });
}

template <int kRows>
void add_scaled_rows(const float* factors, Rows rows, int64_t length, float* out) {
  Floats scales[kRows];
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) scales[r] = splat(factors[r]);
  for_each_vector(length, [&](auto load, auto store) HWY_ATTR {
    Floats sum = load(out);
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) sum = hn::MulAdd(scales[r], load(rows.row(r)), sum);
    store(sum, out);
  });
}

template <int kRows>
void dot_rows(const float* vector, Rows rows, int64_t length, float* out) {
  Floats sums[kRows];
  UNBENT_UNROLLED for (Floats& sum : sums) sum = splat(0);
  for_each_vector(length, [&](auto load, auto /*store*/) HWY_ATTR {
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) sums[r] =
        hn::MulAdd(load(vector), load(rows.row(r)), sums[r]);
  });
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) out[r] = sum_of_lanes(sums[r]);
}

}  // namespace

void gemv(const float* vector, StridedMatrix matrix, int64_t depth, int64_t columns, float* out) {
  constexpr int kRows = 4;
  int64_t i = 0;
  if (matrix.row_stride == 1) {
    const Rows rows{matrix.data, matrix.column_stride};
    for (; i + kRows <= columns; i += kRows) dot_rows<kRows>(vector, rows.from(i, 0), depth, out + i);
    for (; i < columns; ++i) dot_rows<1>(vector, rows.from(i, 0), depth, out + i);
    return;
  }
  const Rows rows{matrix.data, matrix.row_stride};
  std::fill_n(out, columns, 0.0F);
  for (; i + kRows <= depth; i += kRows) add_scaled_rows<kRows>(vector + i, rows.from(i, 0), columns, out);
  for (; i < depth; ++i) add_scaled_rows<1>(vector + i, rows.from(i, 0), columns, out);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void gemv(const float* vector, StridedMatrix matrix, int64_t depth, int64_t columns, float* out) {
  if (depth <= kDeepestSum) return UNBENT_DISPATCH(gemv)(vector, matrix, depth, columns, out);
  const int64_t half = depth / 2;
  const Scratch rest(columns * sizeof(float));
  gemv(vector, matrix, half, columns, out);
  gemv(vector + half, matrix.from(half, 0), depth - half, columns, rest.as<float>());
  std::transform(out, out + columns, rest.as<float>(), out, std::plus());
}

}  // namespace unbent::kernels
#endif
