#pragma once

#include "kernels/cpu/product/tiles/tile.h"

// What readies the operands of a weight-only product for a tile.

namespace unbent::kernels {

/// Writes the strip's panel of codes as one of floats.
void expand_codes(int bits, const Strip& strip, OutputRows to);

void round_runs(Rows a, int64_t rows, int64_t depth, RowsOf<RoundedRun> to);

}  // namespace unbent::kernels
