#pragma once

#include "passes/rewriter.h"

// Each pass is one function in a file of its name; pipeline.cc gives their order.

namespace unbent::passes {

/// Runs the portable pipeline.
void optimise(Rewriter& rewriter);

// Canonical forms.
void simplify(Rewriter& rewriter);
void sink_transposes(Rewriter& rewriter);
void find_activations(Rewriter& rewriter);
void find_norms(Rewriter& rewriter);
/// In find_norms.cc. An L2 norm's kernel multiplies by a reciprocal, which is a shortcut: [41, 0] would not
/// give 1.
void unfold_unit_norms(Rewriter& rewriter);
void find_group_norms(Rewriter& rewriter);
void fuse_maps(Rewriter& rewriter);
void hoist_invariants(Rewriter& rewriter);
void guard_loop_work(Rewriter& rewriter);

// Data movement.
void push_slices(Rewriter& rewriter);
void map_rows(Rewriter& rewriter);
void index_by_masks(Rewriter& rewriter);

// Attention.
void fuse_attention(Rewriter& rewriter);
void unfold_uncommon_ops(Rewriter& rewriter);

// Products.
void compute_weights(Rewriter& rewriter);
void find_products(Rewriter& rewriter);
/// In shortcuts.cc: marks the products whose results reach no jump.
void clear_products(Rewriter& rewriter);
void fuse_epilogues(Rewriter& rewriter);
void merge_projections(Rewriter& rewriter);

// Precision.
void widen_halves(Rewriter& rewriter);
void find_quantised_products(Rewriter& rewriter);
void fuse_factors(Rewriter& rewriter);

}  // namespace unbent::passes
