#pragma once

#include "backends/cpu/lowering.h"
#include "passes/rewriter.h"

// Work around a product of two run-time operands, such as an attention that is quantised, is one kernel. So
// is element-wise work around a norm, a softmax or a sum along rows. Each thread takes a *slab* of the
// leading axes (a few heads, or some queries of one) through all of it, in its own cache. Unlike the tile of
// a row chain, a slab keeps its axes apart, so operands may broadcast along any.

namespace unbent::cpu {

inline constexpr std::string_view kSlabChain = "slabs";

/// Puts each run of nodes around a product in a Group with that label.
void find_slab_chains(passes::Rewriter& rewriter);
/// The same for the other runs, of the nodes that no chain has by now.
void chain_leftover_slabs(passes::Rewriter& rewriter);

bool multiplies_matrices(const Node& node);

Lowered lower_slab_chain(const Node& group, Lowering& with);

}  // namespace unbent::cpu
