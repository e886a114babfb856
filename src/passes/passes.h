#pragma once

#include "passes/rewriter.h"

// Each pass is one function in a file of its name; pipeline.cc gives their order.

namespace unbent::passes {

/// Runs the portable pipeline.
void optimise(Rewriter& rewriter);

// Canonical forms.

// Data movement.
void index_by_masks(Rewriter& rewriter);

// Attention.
void fuse_attention(Rewriter& rewriter);
void unfold_uncommon_cells(Rewriter& rewriter);

// Products.
void find_products(Rewriter& rewriter);
void fuse_epilogues(Rewriter& rewriter);
void merge_projections(Rewriter& rewriter);

// Precision.

}  // namespace unbent::passes
