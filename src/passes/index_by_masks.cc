// Exporters spell x[mask], x[mask] = y and masked_scatter with the coordinates that NonZero lists,
// which take more memory than the data. The NonZero stays, to count.

#include "ops/masks.h"
#include "ops/movement.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

/// The mask whose true elements `indices` lists as [count, rank], or null.
Value* mask_behind(const Value* indices) {
  if (indices->rank() != 2 || indices->producer == nullptr) return nullptr;
  const auto* transpose = indices->made_by<ops::Transpose>();
  // The coordinates of a vector are transposed by a reshape.
  const bool one_column = indices->made_by<ops::Reshape>() != nullptr && indices->dim(1) == 1;
  if (!one_column && (transpose == nullptr || transpose->order[0] != 1)) return nullptr;
  const Value* found = indices->producer->inputs[0];
  if (found->made_by<ops::NonZero>() == nullptr || found->dim(0) != indices->dim(1)) return nullptr;
  return found->dim(1) == indices->dim(0) && found->dim(0) != 0 ? found->producer->inputs[0] : nullptr;
}

Values select_by_mask(Builder& b, const Node& node) {
  const auto* gather = node.as<ops::GatherND>();
  Value* mask = gather != nullptr && gather->batch_axes == 0 ? mask_behind(node.inputs[1]) : nullptr;
  if (mask == nullptr) return {};
  return {b.add(ops::MaskedSelect(node.inputs[1]->dim(0)), {node.inputs[0], mask})};
}

/// As Compress does.
Values select_rows_by_mask(Builder& b, const Node& node) {
  const auto* gather = node.as<ops::Gather>();
  if (gather == nullptr || gather->axis != 0 || node.output()->dtype() == DType::String) return {};
  const Value* indices = node.inputs[1];
  const Value* found = indices->made_by<ops::Reshape>() != nullptr ? indices->producer->inputs[0] : nullptr;
  if (found == nullptr || found->made_by<ops::NonZero>() == nullptr || found->dim(0) != 1 ||
      indices->shape() != Dims{found->dim(1)} || indices->users.size() > 1 || found->users.size() > 1)
    return {};
  return {b.add(ops::MaskedSelect(found->dim(1)), {node.inputs[0], found->producer->inputs[0]})};
}

Values scatter_by_mask(Builder& b, const Node& node) {
  const auto* scatter = node.as<ops::ScatterND>();
  if (scatter == nullptr || scatter->reduction != ops::Reduction::None) return {};
  Value* mask = mask_behind(node.inputs[1]);
  if (mask == nullptr) return {};
  return {b.add(ops::MaskedScatter(), {node.inputs[0], mask, node.inputs[2]})};
}

}  // namespace

void index_by_masks(Rewriter& rewriter) {
  rewriter.apply({{"select by mask", select_by_mask},
                  {"select rows by mask", select_rows_by_mask},
                  {"scatter by mask", scatter_by_mask}});
}

}  // namespace unbent::passes
