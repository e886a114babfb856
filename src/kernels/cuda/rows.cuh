#pragma once

// Norms, with a map of rows before or after them and a residual. Later passes over a row find it in L1.

#include "kernels/cuda/functions.cuh"

namespace unbent::cuda {

/// Calls `visit(column, count, four)` for this lane's share of a row: `count` is what is left of the segment.
template <class Visit>
UNBENT_INLINE void walk_row(const Rows& a, i64 row, Visit visit) {
  for (i64 segment = 0; segment < a.segments; ++segment) {
    const i64 source = a.map != nullptr ? a.map[row * a.segments + segment] : row;
    const bool fills = source < 0 || source >= a.x_rows;
    const float fill = fills ? *a.fill : 0;
    for (i64 column = 4 * lane_index(); column < a.width; column += 4 * kWarp) {
      const i64 count = a.width - column;
      visit(segment * a.width + column, count,
            fills ? Four{{fill, fill, fill, fill}} : load_four(a.x, source * a.x_stride + column, count));
    }
  }
}

template <class TermOf>
UNBENT_INLINE float sum_row(const Rows& a, i64 row, TermOf term) {
  float sum = 0;
  walk_row(a, row, [&](i64, i64 count, const Four& four) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum += i < count ? term(four.at[i]) : 0;
  });
  return sum_over_lanes(sum);
}

UNBENT_INLINE void rows(const Rows& a) {
  const i64 row = grid_warp();
  if (row >= a.count) return;
  const i64 length = a.segments * a.width;
  const bool normalises = a.kind != a.kCopy && !(a.fills_result && a.map[row] < 0);
  float mean = 0;
  float factor = 1;
  if (normalises) {
    if (a.kind == a.kLayer) mean = sum_row(a, row, [](float x) { return x; }) / static_cast<float>(length);
    const float squares = sum_row(a, row, [&](float x) { return (x - mean) * (x - mean); });
    factor = 1 / (a.kind == a.kL2 ? fn_max(sqrtf(squares), a.epsilon)
                                  : sqrtf(squares / static_cast<float>(length) + a.epsilon));
  }
  const auto operand = [](const float* data, i64 column, i64 count, i64 stride) {
    return load_four({const_cast<float*>(data), false}, column * stride, count, stride);
  };
  walk_row(a, row, [&](i64 column, i64 count, Four four) {
    if (normalises) {
      const Four scale = operand(a.scale, column, count, a.scale_stride);
      const Four bias = operand(a.bias, column, count, a.bias_stride);
#pragma unroll
      for (int i = 0; i < 4; ++i) four.at[i] = fmaf((four.at[i] - mean) * factor, scale.at[i], bias.at[i]);
    }
    if (a.residual != nullptr) {
      const Four residual = operand(a.residual, row * length + column, count, 1);
#pragma unroll
      for (int i = 0; i < 4; ++i) four.at[i] += residual.at[i];
    }
    store_four(a.out, row * length + column, count, four);
  });
}

}  // namespace unbent::cuda
