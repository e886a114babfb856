#include "passes/padding/rows.h"

#include <algorithm>

#include "ops/views.h"

namespace unbent::passes::padding {
namespace {

/// Whether the node gives the same for a row however many others there are.
bool may_be_row_wise(const Node& node) {
  const Op& op = *node.op;
  if (node.outputs.size() != 1 || !node.regions.empty() || node.as<ops::Attention>() != nullptr) return false;
  const Value* output = node.output();
  if (output->is_sequence() || output->dtype() == DType::String || !output->bindings.empty()) return false;
  // A bad index is an error in a masked row too.
  if (op.can_fail() || op.has_effect() || !op.is_deterministic()) return false;
  return node.as<ops::Reshape>() != nullptr || constants_of(op.sizes()).has_value();
}

std::optional<int> output_axis(const Node& node, size_t input, int axis) {
  for (int each = 0; each < node.output()->rank(); ++each) {
    if (node.op->input_axis(node.inputs, input, each) == axis) return each;
  }
  return std::nullopt;
}

}  // namespace

std::optional<RowWise> rows_from_result(const RowSpace& space, const Node& node, const RowLayout& layout) {
  if (!may_be_row_wise(node) || !space.holds(layout, node.output()->shape())) return std::nullopt;
  const Value* output = node.output();
  RowWise rows{layout};
  if (node.as<ops::Reshape>() != nullptr) {
    rows.inputs = {space.reshaped(layout, output->shape(), node.inputs[0]->shape())};
    return rows.inputs[0] ? std::optional(rows) : std::nullopt;
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    RowLayout own = layout;
    bool varies = false;
    bool lacks_axis = false;
    for (ops::Counter* counter : {&own.position, own.sequence ? &*own.sequence : nullptr}) {
      if (counter == nullptr) continue;
      const Dim& size = output->dim(counter->axis);
      counter->axis = node.op->input_axis(node.inputs, i, counter->axis);
      if (counter->axis == Op::kMixed) return std::nullopt;
      lacks_axis |= counter->axis == Op::kUnrelated;
      if (counter->axis == Op::kUnrelated || node.inputs[i]->dim(counter->axis) == 1) continue;
      if (node.inputs[i]->dim(counter->axis) != size) return std::nullopt;
      varies = true;
    }
    if (varies && lacks_axis) return std::nullopt;
    rows.inputs.push_back(varies ? std::optional(own) : std::nullopt);
    if (varies && !space.holds(own, full_shape(node, i, rows))) return std::nullopt;
  }
  return rows;
}

std::optional<RowWise> rows_from_input(const RowSpace& space, const Node& node, size_t input,
                                       const RowLayout& layout) {
  if (!may_be_row_wise(node)) return std::nullopt;
  std::optional<RowLayout> result = layout;
  if (node.as<ops::Reshape>() != nullptr) {
    result = space.reshaped(layout, node.inputs[0]->shape(), node.output()->shape());
  } else {
    for (ops::Counter* counter : {&result->position, result->sequence ? &*result->sequence : nullptr}) {
      if (counter == nullptr) continue;
      const std::optional<int> axis = output_axis(node, input, counter->axis);
      if (!axis) return std::nullopt;
      counter->axis = *axis;
    }
  }
  return result ? rows_from_result(space, node, *result) : std::nullopt;
}

Dims full_shape(const Node& node, size_t input, const RowWise& rows) {
  Dims shape = node.inputs[input]->shape();
  const std::optional<RowLayout>& own = rows.inputs[input];
  if (!own || node.as<ops::Reshape>() != nullptr) return shape;
  shape[own->position.axis] = node.output()->dim(rows.result.position.axis);
  if (own->sequence && rows.result.sequence)
    shape[own->sequence->axis] = node.output()->dim(rows.result.sequence->axis);
  return shape;
}

void trace_back(const RowSpace& space, const Value* value, const RowLayout& layout, Layouts& found) {
  for (std::vector pending{std::pair(value, layout)}; !pending.empty();) {
    const auto [each, own] = pending.back();
    pending.pop_back();
    if (!found.emplace(each, own).second || each->producer == nullptr) continue;
    const Node& node = *each->producer;
    const std::optional<RowWise> rows = rows_from_result(space, node, own);
    for (size_t i = 0; rows && i < node.inputs.size(); ++i) {
      const std::optional<RowLayout>& earlier = rows->inputs[i];
      if (earlier && node.inputs[i]->shape() == full_shape(node, i, *rows))
        pending.emplace_back(node.inputs[i], *earlier);
    }
  }
}

RowLayout result_layout(const Node& attention, int batch_axis) {
  const int rank = attention.output()->rank();
  const std::vector<int> places = ops::inverse(attention.as<ops::Attention>()->output_order(rank));
  RowLayout layout{.position = {places[rank - 2]}};
  if (batch_axis >= 0) layout.sequence = {places[batch_axis]};
  return layout;
}

}  // namespace unbent::passes::padding
