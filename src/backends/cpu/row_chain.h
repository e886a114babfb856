#pragma once

#include "backends/cpu/lowering.h"
#include "passes/rewriter.h"

// A run of row-wise nodes (gather, norm, products, depthwise windows, element-wise work) is one kernel: each
// thread takes a tile of rows through all of them, in its own cache and with no barrier between. One
// window may slide over what earlier nodes of the chain make, a band of the image at a time (bands.h).

namespace unbent::cpu {

/// Puts each such run in a Group.
void find_row_chains(passes::Rewriter& rewriter);

Lowered lower_row_chain(const Node& group, Lowering& with);

/// Whether a row-wise node slides a window over its first input. It then reads all of that, even if the same
/// value is also its residual.
bool slides(const Node& node);

/// Whether a row-wise node reads a row of this input for each row of its output; if not, it reads
/// all of it.
bool follows_rows(const Node& node, const Value* input);

}  // namespace unbent::cpu
