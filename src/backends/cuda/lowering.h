#pragma once

#include "backends/common/lowered.h"
#include "backends/common/weight_cache.h"
#include "backends/cuda/blas.h"

namespace unbent::cuda {

/// What the lowering of one node may use. Its kernel must keep nothing of the graph.
struct Lowering {
  ScalarSource& sizes;
  WeightCache& weights;
  const Gpu& gpu;
  /// The program's generated kernels.
  Module& module;
  /// Null unless the session tunes or has a timing cache.
  std::shared_ptr<TimingCache> timings;
  /// For a convolution or a MatMul. The backend's own ops hold theirs.
  Rounding rounding;
  std::string site;
};

/// Whether the GPU has a kernel for the node. Asked before `store_operands_as_half`, which may then make
/// some operands float16.
bool has_kernel(const Node& node);
/// For such a node. Any operand may be empty.
Lowered lower(const Node& node, Lowering& with);

/// The node's name, for faults that the GPU reports.
std::string site_of(const Graph& graph, const Node& node);

/// The type of an element in a kernel's text; empty if kernels can only move it.
std::string_view type_name(DType dtype);

/// A kernel from a callable that takes a Call, on all the node's inputs.
template <class Run>
Lowered lowered_as(const Node& node, Run run, Placement placement = Placement::Fresh) {
  return {make_kernel(std::move(run)), operands_of(node), placement};
}

// Each takes the ops that lowerings.cc lists for it.
Lowered lower_map(const Node& node, Lowering& with);
Lowered lower_iota(const Node& node, Lowering& with);
Lowered lower_size_tensor(const Node& node, Lowering& with);
Lowered lower_reduce(const Node& node, Lowering& with);
Lowered lower_arg_reduce(const Node& node, Lowering& with);
Lowered lower_prefix_scan(const Node& node, Lowering& with);
Lowered lower_softmax(const Node& node, Lowering& with);
Lowered lower_row_op(const Node& node, Lowering& with);
Lowered lower_concat(const Node& node, Lowering& with);
Lowered lower_appends(const Node& node, Lowering& with);
Lowered lower_pad(const Node& node, Lowering& with);
Lowered lower_gather(const Node& node, Lowering& with);
Lowered lower_gather_rows(const Node& node, Lowering& with);
Lowered lower_gather_elements(const Node& node, Lowering& with);
Lowered lower_gather_nd(const Node& node, Lowering& with);
Lowered lower_scatter_elements(const Node& node, Lowering& with);
Lowered lower_scatter_nd(const Node& node, Lowering& with);
Lowered lower_non_zero(const Node& node, Lowering& with);
Lowered lower_masked_select(const Node& node, Lowering& with);
Lowered lower_masked_scatter(const Node& node, Lowering& with);
Lowered lower_layer(const Node& node, Lowering& with);
Lowered lower_matmul(const Node& node, Lowering& with);
Lowered lower_conv(const Node& node, Lowering& with);
Lowered lower_pool(const Node& node, Lowering& with);
Lowered lower_resample(const Node& node, Lowering& with);
Lowered lower_attention(const Node& node, Lowering& with);
Lowered lower_custom(const Node& node, Lowering& with);

}  // namespace unbent::cuda
