#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/gemm/block.h"
#include "kernels/cpu/gemm/packed_matrix.h"

namespace unbent::kernels {

/// Ways to cut a product into tasks. All are right for any sizes; the first follows a cost model.
enum class Tiling : uint8_t { Modelled, ByRows, ByColumns, ShortBlocks, TallBlocks };
inline constexpr int kTilingCount = 5;

/// One task's share of a product, with all but `block.a` filled in.
struct Share {
  int64_t row;
  int64_t column;
  Block block;
};

/// Cuts out = epilogue(a b) into shares and runs them. If `rows_are_made`, each share pays to make its
/// rows of `a`, so few shares have the same ones.
void for_each_share(int64_t rows, const PackedMatrix& b, const Epilogue& epilogue, OutputRows out,
                    bool rows_are_made, Tiling tiling, ThreadPool& pool, FunctionRef<void(Share&)> multiply);

}  // namespace unbent::kernels
