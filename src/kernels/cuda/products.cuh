#pragma once

// The products that cuBLASLt does not take, and what it cannot do after its own.

#include "kernels/cuda/functions.cuh"

namespace unbent::cuda {

UNBENT_INLINE float clamp(float x, const float (&range)[2]) { return fn_min(fn_max(x, range[0]), range[1]); }

UNBENT_INLINE float activate(const Epilogue& e, float x) {
  // clang-format off
  switch (e.activation) {
    case Epilogue::kClamp: return clamp(x, e.bounds);
    case Epilogue::kLeaky: return x < 0 ? x * e.slope : x;
    case Epilogue::kGelu: return fn_gelu(x);
    case Epilogue::kGeluTanh: return fn_gelu_tanh(x);
    case Epilogue::kSilu: return fn_silu(x);
    case Epilogue::kHardSwish: return fn_hard_swish(x);
    case Epilogue::kSigmoid: return fn_sigmoid(x);
    case Epilogue::kTanh: return fn_tanh(x);
    default: return x;
  }
  // clang-format on
}

/// `position` is in the dense result.
UNBENT_INLINE float finished(const Epilogue& e, float sum, i64 position, i64 column) {
  float y = activate(e, e.bias != nullptr ? sum + e.bias[column] : sum);
  if (e.gate != nullptr) y *= e.gate[position];
  if (e.residual != nullptr) y += e.residual[position];
  return clamp(y, e.clamp);
}

/// A thread takes four adjacent elements. The output may be the sums.
UNBENT_INLINE void finish(const Finish& a) {
  const i64 first = 4 * grid_thread();
  if (first >= a.count) return;
  Four four = load_four(a.sums, first, a.count - first);
  i64 column = first % a.columns;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (first + i < a.count) four.at[i] = finished(a.epilogue, four.at[i], first + i, column);
    column = column + 1 == a.columns ? 0 : column + 1;
  }
  store_four(a.out, first, a.count - first, four);
}

UNBENT_INLINE void few_rows(const FewRows& a) {
  constexpr int kRows = FewRows::kRows;
  const i64 column = grid_warp() % a.columns;
  const i64 first = grid_warp() / a.columns * kRows;
  if (first >= a.rows) return;
  float sums[kRows] = {};
  for (i64 k = 4 * lane_index(); k < a.depth; k += 4 * kWarp) {
    const Four weights = load_four(a.weights, column * a.weight_stride + k, a.depth - k);
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (first + row < a.rows)
        sums[row] = add_dot(sums[row], weights, load_four(a.x, (first + row) * a.x_stride + k, a.depth - k));
    }
  }
  // Each of the first lanes finishes a row.
  float mine = 0;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    if (first + row >= a.rows) break;
    const float sum = sum_over_lanes(sums[row]);
    if (row == lane_index()) mine = sum;
  }
  if (lane_index() >= kRows || first + lane_index() >= a.rows) return;
  const i64 position = (first + lane_index()) * a.columns + column;
  store(a.out, position, finished(a.epilogue, mine, position, column));
}

/// A thread for each element: for small matrices, and for any dtype.
template <class T>
UNBENT_INLINE void product(const Product& a) {
  if (grid_thread() >= a.walk.space.count) return;
  const Offsets<2> starts = locate(a.walk, grid_thread());
  const auto operand = [&](int side, i64 start, i64 k) {
    return widen(element<T>(a.walk.arrays[side], start + k * a.depth_strides[side]));
  };
  Wide<T> sum = 0;
  for (i64 k = 0; k < a.depth; ++k)
    sum = fn_add(sum, fn_mul(operand(0, starts.of[0], k), operand(1, starts.of[1], k)));
  static_cast<T*>(a.out)[grid_thread()] = cast<T>(sum);
}

}  // namespace unbent::cuda
