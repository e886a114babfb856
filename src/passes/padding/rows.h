#pragma once

#include "ops/packed_rows.h"

// Follows the rows of a batch through the nodes that compute each of them apart.

namespace unbent::passes::padding {

using ops::RowLayout;
using ops::RowSpace;
using Layouts = std::map<const Value*, RowLayout>;

/// How a node makes each row of its result from that row of its inputs.
struct RowWise {
  RowLayout result;
  /// Missing for an input that is the same for all rows. Another may still broadcast along one of its axes.
  std::vector<std::optional<RowLayout>> inputs;
};

/// For a result with this layout, or nothing if the node mixes rows.
std::optional<RowWise> rows_from_result(const RowSpace& space, const Node& node, const RowLayout& layout);
/// The same, for an input with this layout.
std::optional<RowWise> rows_from_input(const RowSpace& space, const Node& node, size_t input,
                                       const RowLayout& layout);

/// The shape of an input once it is repeated for every row of the node's result.
Dims full_shape(const Node& node, size_t input, const RowWise& rows);

/// Adds the value, and all that it is made of row by row.
void trace_back(const RowSpace& space, const Value* value, const RowLayout& layout, Layouts& found);

/// Of an attention's result, where its queries are the rows.
RowLayout result_layout(const Node& attention, int batch_axis);

}  // namespace unbent::passes::padding
