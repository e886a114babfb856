#include "kernels/cpu/gemm/gemm.h"

#include "base/cancellation.h"
#include "base/memory.h"
#include "base/shape.h"

namespace unbent::kernels {

void gemm(Rows a, int64_t rows, const PackedMatrix& b, const Epilogue& epilogue, OutputRows out,
          ThreadPool& pool, Tiling tiling) {
  for_each_share(rows, b, epilogue, out, false, tiling, pool, [&](Share& share) {
    share.block.a = a.from(share.row, 0);
    multiply_block(share.block);
  });
}

void gemm(RowWriter write_rows, int64_t rows, const PackedMatrix& b, const Epilogue& epilogue, OutputRows out,
          ThreadPool& pool, Tiling tiling) {
  constexpr int64_t kFloatsBetweenPolls = 1 << 20;
  const int64_t stride = round_up(b.depth(), kQuad);
  const int64_t rows_between_polls = kFloatsBetweenPolls / (stride + 1) + 1;
  for_each_share(rows, b, epilogue, out, true, tiling, pool, [&](Share& share) {
    const Scratch made(share.block.rows * stride * sizeof(float));
    for (int64_t row = 0; row < share.block.rows; row += rows_between_polls) {
      if (row > 0) poll_cancellation();
      write_rows(share.row + row, std::min(rows_between_polls, share.block.rows - row),
                 {made.as<float>() + row * stride, stride});
    }
    share.block.a = {made.as<float>(), stride};
    multiply_block(share.block);
  });
}

}  // namespace unbent::kernels
