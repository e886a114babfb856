#include "backends/cuda/lookups.h"

#include <algorithm>

#include "backends/cuda/lowering.h"
#include "backends/cuda/row_op.h"
#include "ops/build.h"
#include "ops/map.h"
#include "ops/movement.h"

namespace unbent::cuda {
namespace {

/// The first of some indices that count up from a size that is not negative.
std::optional<Dim> start_of(const Value* indices) {
  if (indices->made_by<ops::Iota>() != nullptr) return 0;
  if (indices->producer == nullptr || indices->rank() != 1 || !is_plain_sum(*indices->producer))
    return std::nullopt;
  for (const int side : {0, 1}) {
    const Value* counting = indices->producer->inputs[side];
    const auto& contents = indices->producer->inputs[1 - side]->fact.contents;
    if (counting->made_by<ops::Iota>() != nullptr && contents && contents->size() == 1 &&
        contents->front().bounds().low >= 0)
      return contents->front();
  }
  return std::nullopt;
}

Values gather_as_slice(Builder& b, const Node& node) {
  const auto* gather = node.as<ops::Gather>();
  const std::optional<Dim> start = gather != nullptr ? start_of(node.inputs[1]) : std::nullopt;
  if (!start) return {};
  const Dim size = node.inputs[0]->dim(gather->axis);
  const Dim count = node.inputs[1]->dim(0);
  const Dim first = min(*start, size);
  b.require(less_equal(first + count, size),
            "index {} is out of range: expected {} to {} for an axis of size {}",
            {max(*start, size), -size, size - 1, size});
  return {ops::slice(b, node.inputs[0], gather->axis, first, count)};
}

/// Such an operand is better gathered once.
bool is_repeated(const Value* operand, const Value* result) {
  return !std::ranges::equal(operand->shape(), result->shape(),
                             [](const Dim& own, const Dim& whole) { return own != 1 || whole == 1; });
}

Values join_lookups(Builder& b, const Node& node) {
  // Each takes the room of two operands among the kernel's parameters.
  constexpr size_t kMostInputs = 16;
  if (node.as<ops::Map>() == nullptr || node.inputs.size() > kMostInputs || !has_kernel(node)) return {};
  LookupMap op;
  Values inputs = node.inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Node* source = sole_source(node.inputs[i], node);
    const auto* gather = source != nullptr ? source->as<ops::Gather>() : nullptr;
    if (gather == nullptr || gather->axis != 0 || source->inputs[0]->rank() != 2 ||
        is_repeated(node.inputs[i], node.output()))
      continue;
    Dims shape = node.inputs[i]->shape();
    if (std::exchange(shape.back(), 1).bounds().low < 2) continue;
    inputs[i] = source->inputs[0];
    inputs.push_back(ops::reshape(b, source->inputs[1], shape));
    op.tables.push_back({static_cast<int>(i), site_of(b.graph(), *source)});
  }
  if (op.tables.empty()) return {};
  op.formula = node.as<ops::Map>()->formula;
  op.shape = node.output()->shape();
  return {b.add(std::move(op), inputs)};
}

}  // namespace

void fuse_lookups(passes::Rewriter& rewriter) {
  rewriter.apply({{"gather as a slice", gather_as_slice}});
  rewriter.apply({{"join lookups", join_lookups}});
}

}  // namespace unbent::cuda
