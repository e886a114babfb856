#include "kernels/cpu/product/gemv.h"

#include <algorithm>

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/gemv.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Adds rows, each times its factor, to kVectors vectors of `out`, or to a part of one.
template <int kVectors, class Part>
HWY_INLINE void add_scaled_rows(const float* factors, Rows rows, int64_t count, Part part, float* out) {
  Floats sums[kVectors];
  UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) sums[v] = part.load(out + v * kFloatLanes);
  for (int64_t k = 0; k < count; ++k) {
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) sums[v] =
        hn::MulAdd(splat(factors[k]), part.load(rows.row(k) + v * kFloatLanes), sums[v]);
  }
  UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) part.store(sums[v], out + v * kFloatLanes);
}

template <int kVectors>
HWY_INLINE void add_scaled_rows(const float* factors, Rows rows, int64_t count, int64_t columns, float* out) {
  int64_t at = 0;
  for (; at + kVectors * kFloatLanes <= columns; at += kVectors * kFloatLanes)
    add_scaled_rows<kVectors>(factors, {rows.data + at, rows.stride}, count, WholeVector(), out + at);
  if (at == columns) return;
  if constexpr (kVectors > 1) {
    add_scaled_rows<kVectors / 2>(factors, {rows.data + at, rows.stride}, count, columns - at, out + at);
  } else {
    add_scaled_rows<1>(factors, {rows.data + at, rows.stride}, count, PartVector{columns - at}, out + at);
  }
}

void multiply_rows(const float* vector, Rows rows, int64_t depth, int64_t columns, float* out) {
  // Long rows are read a few at a time, from end to end, which the processor's prefetch follows.
  constexpr int64_t kLongRow = 256;
  const int64_t band = columns > kLongRow ? 8 : depth;
  for_vectors(columns, [=](int64_t i, auto part) HWY_ATTR { part.store(splat(0), out + i); });
  for (int64_t k = 0; k < depth; k += band)
    add_scaled_rows<8>(vector + k, {rows.row(k), rows.stride}, std::min(band, depth - k), columns, out);
}

void multiply_columns(const float* vector, StridedMatrix columns, int64_t depth, int64_t count, float* out) {
  // A column to a lane would leave most lanes idle.
  if (count <= 2) {
    for (int64_t j = 0; j < count; ++j) {
      Floats sum = splat(0);
      for_vectors(depth, [&](int64_t k, auto part) HWY_ATTR {
        sum = hn::MulAdd(part.load(vector + k), part.load(columns.at(j) + k), sum);
      });
      out[j] = sum_of_lanes(sum);
    }
    return;
  }
  const auto dot = [=](Floats x, int64_t k, Floats sum) HWY_ATTR {
    return hn::MulAdd(
        x, k + kFloatLanes <= depth ? load_floats(vector + k) : load_first(vector + k, depth - k), sum);
  };
  for (int64_t j = 0; j < count; j += kFloatLanes) {
    const Floats sums = reduce_rows(columns.from(j), count - j, depth, dot);
    j + kFloatLanes <= count ? store_floats(sums, out + j) : store_first(sums, out + j, count - j);
  }
}

}  // namespace

void gemv(const float* vector, StridedMatrix matrix, int64_t depth, int64_t columns, float* out) {
  if (matrix.row_stride == 1) return multiply_columns(vector, matrix.transposed(), depth, columns, out);
  multiply_rows(vector, {matrix.data, matrix.row_stride}, depth, columns, out);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void gemv(const float* vector, StridedMatrix matrix, int64_t depth, int64_t columns, float* out) {
  // A long sum loses each new term's low bits.
  constexpr int64_t kDeepest = 2048;
  if (depth <= kDeepest) return UNBENT_DISPATCH(gemv)(vector, matrix, depth, columns, out);
  const int64_t half = depth / 2;
  const Scratch rest(columns * sizeof(float));
  gemv(vector, matrix, half, columns, out);
  gemv(vector + half, matrix.from(half, 0), depth - half, columns, rest.as<float>());
  std::transform(out, out + columns, rest.as<float>(), out, std::plus());
}

}  // namespace unbent::kernels
#endif
