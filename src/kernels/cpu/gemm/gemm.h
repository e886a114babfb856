#pragma once

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/gemm/packed_matrix.h"
#include "kernels/cpu/gemm/tiling.h"

namespace unbent::kernels {

/// out = epilogue(a b), for `rows` rows of b.depth() elements, which are read in place and must not
/// overlap `out`. Any number of rows is efficient, from one up.
void gemm(Rows a, int64_t rows, const PackedMatrix& b, const Epilogue& epilogue, OutputRows out,
          ThreadPool& pool, Tiling tiling = Tiling::Modelled);

/// Writes `count` rows of a left operand, from row `first` on. Several threads call it at once,
/// perhaps for the same rows.
using RowWriter = FunctionRef<void(int64_t first, int64_t count, OutputRows to)>;

/// The same product, of rows that are made a few at a time and used while they are in cache.
void gemm(RowWriter write_rows, int64_t rows, const PackedMatrix& b, const Epilogue& epilogue, OutputRows out,
          ThreadPool& pool, Tiling tiling = Tiling::Modelled);

}  // namespace unbent::kernels
