#include "kernels/cpu/gemm/gemm.h"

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
  const int64_t stride = round_up(b.depth(), kQuad);
  for_each_share(rows, b, epilogue, out, true, tiling, pool, [&](Share& share) {
    const Scratch made(share.block.rows * stride * sizeof(float));
    write_rows(share.row, share.block.rows, {made.as<float>(), stride});
    share.block.a = {made.as<float>(), stride};
    multiply_block(share.block);
  });
}

}  // namespace unbent::kernels
