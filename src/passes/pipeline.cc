#include "passes/passes.h"

namespace unbent::passes {
namespace {

using Pass = void (*)(Rewriter&);

const std::vector<Pass> kPipeline = {
    // Precision: quantised products are found, and half-precision graphs widened.
    widen_halves,
    find_quantised_products,

    // Canonical forms: views merged, transposes sunk, norms, softmax and activations recognised.
    // Each Map is still one function or one activation.
    simplify,
    find_activations,
    find_norms,
    find_group_norms,
    sink_transposes,
    simplify,

    // Attention, while its element-wise steps are still apart.
    fuse_attention,
    unfold_uncommon_ops,
    unfold_unit_norms,

    // Less work: slices pushed up, shuffles made into row maps.
    push_slices,
    map_rows,
    hoist_invariants,
    compute_weights,
    simplify,
    index_by_masks,

    // Products: Linear, folded scales, merged projections, epilogues.
    fuse_factors,
    find_products,
    clear_products,
    fuse_epilogues,
    merge_projections,

    // The remaining Maps fused, and invariant work taken out of loops.
    hoist_invariants,
    simplify,
    fuse_maps,

    // Last, since no pattern is found across the branch that it makes.
    guard_loop_work,
};

}  // namespace

void optimise(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  const auto settle = [&] {
    sweep(graph);
    if (verifier_enabled()) verify(graph);
  };
  settle();
  for (const Pass pass : kPipeline) {
    pass(rewriter);
    settle();
  }
}

}  // namespace unbent::passes
