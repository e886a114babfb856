#pragma once

#include "kernels/cpu/product/tiles/tile.h"

// What readies the operands of a product with narrow weights for a tile.

namespace unbent::kernels {

/// Writes the strip's panel of codes as one of floats.
void expand_codes(int bits, const Strip& strip, OutputRows to);

/// The same for a panel of Right::Float16 or Right::Bfloat16.
void expand_halves(Right right, const std::byte* panel, int64_t depth, OutputRows to);

void round_runs(Rows a, int64_t rows, int64_t depth, RowsOf<RoundedRun> to);

}  // namespace unbent::kernels
