#include "backends/cuda/round_rows.h"

#include <algorithm>
#include <bit>

namespace unbent::cuda {

Gemm with_rounded_rows(const Call& call, Gemm gemm) {
  // Within one of cuBLASLt's tiles, or else a small share of the rows.
  constexpr int64_t kLeastStep = 32;
  constexpr int64_t kLargestStep = 128;
  const Stream& stream = stream_of(call);
  const View& out = call.output();
  // Rows after a part of a tensor would not be spare. A Temporary is an allocation of its own.
  const bool fills_tensor = gemm.out.data == out.data
                                ? gemm.rows * gemm.columns == out.count() && out.is_dense() &&
                                      (out.block == nullptr || out.block->growth.axis < 0)
                                : stream.allocation_of(gemm.out.data) == gemm.out.data;
  const auto has_spare = [&](const void* data) {
    return data == nullptr || stream.allocation_of(data) != nullptr;
  };
  if (gemm.batch != 1 || gemm.left.transposed != 0 || !fills_tensor || !has_spare(gemm.out.data) ||
      !has_spare(gemm.left.data) || !has_spare(gemm.residual))
    return gemm;
  const size_t row_bytes = std::max(gemm.left.stride, gemm.columns) * sizeof(float);
  const size_t spare_rows = Queue::spare_after((gemm.rows - 1) * row_bytes) / row_bytes;
  const size_t wanted = std::clamp(gemm.rows / 8, kLeastStep, kLargestStep);
  gemm.rows = round_up(gemm.rows, static_cast<int64_t>(std::bit_floor(std::min(wanted, spare_rows + 1))));
  return gemm;
}

}  // namespace unbent::cuda
