#pragma once

#include "backends/cpu/lowering.h"

namespace unbent::cpu {

/// The node's tuned kernel, or else its plain definition.
Lowered lower(const Node& node, Lowering& with);

// Products and windows.
std::optional<Lowered> lower_conv(const Node& node, Lowering& with);
std::optional<Lowered> lower_linear(const Node& node, Lowering& with);
std::optional<Lowered> lower_matmul(const Node& node, Lowering& with);
std::optional<Lowered> lower_pool(const Node& node, Lowering& with);

// Element-wise work and reductions.
std::optional<Lowered> lower_map(const Node& node, Lowering& with);
std::optional<Lowered> lower_iota(const Node& node, Lowering& with);
std::optional<Lowered> lower_size_tensor(const Node& node, Lowering& with);
std::optional<Lowered> lower_reduce(const Node& node, Lowering& with);
std::optional<Lowered> lower_arg_reduce(const Node& node, Lowering& with);
std::optional<Lowered> lower_prefix_scan(const Node& node, Lowering& with);
std::optional<Lowered> lower_top_k(const Node& node, Lowering& with);
std::optional<Lowered> lower_softmax(const Node& node, Lowering& with);
std::optional<Lowered> lower_norm(const Node& node, Lowering& with);

// Data movement.
std::optional<Lowered> lower_concat(const Node& node, Lowering& with);
std::optional<Lowered> lower_pad(const Node& node, Lowering& with);
std::optional<Lowered> lower_gather(const Node& node, Lowering& with);
std::optional<Lowered> lower_gather_rows(const Node& node, Lowering& with);
std::optional<Lowered> lower_gather_elements(const Node& node, Lowering& with);
std::optional<Lowered> lower_gather_nd(const Node& node, Lowering& with);
std::optional<Lowered> lower_scatter_elements(const Node& node, Lowering& with);
std::optional<Lowered> lower_scatter_nd(const Node& node, Lowering& with);
std::optional<Lowered> lower_resample(const Node& node, Lowering& with);
std::optional<Lowered> lower_non_zero(const Node& node, Lowering& with);
std::optional<Lowered> lower_masked_select(const Node& node, Lowering& with);
std::optional<Lowered> lower_masked_scatter(const Node& node, Lowering& with);

// Attention and recurrence.
std::optional<Lowered> lower_arrange(const Node& node, Lowering& with);
std::optional<Lowered> lower_attention(const Node& node, Lowering& with);
std::optional<Lowered> lower_recurrent(const Node& node, Lowering& with);
std::optional<Lowered> lower_rotary(const Node& node, Lowering& with);

// Quantised products.
std::optional<Lowered> lower_integer_product(const Node& node, Lowering& with);
std::optional<Lowered> lower_narrow_linear(const Node& node, Lowering& with);

// Plugins.
std::optional<Lowered> lower_custom(const Node& node, Lowering& with);

}  // namespace unbent::cpu
