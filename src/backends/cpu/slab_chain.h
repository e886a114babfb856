#pragma once

#include "backends/cpu/lowering.h"
#include "passes/rewriter.h"

// Work around a product of two run-time operands, such as an attention that is quantised, is one kernel. Each
// thread takes a *slab* of the leading axes (a few heads, or some queries of one) through all of it, in its
// own cache. Unlike the tile of a row chain, a slab keeps its axes apart, so operands may broadcast along
// any.

namespace unbent::cpu {

inline constexpr std::string_view kSlabChain = "slabs";

/// Puts each such run of nodes in a Group with that label.
void find_slab_chains(passes::Rewriter& rewriter);

Lowered lower_slab_chain(const Node& group, Lowering& with);

}  // namespace unbent::cpu
