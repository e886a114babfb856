// Tells the ops that plainly let one row change another from those that merely cannot be followed.

#include <algorithm>

#include "ir/core_ops.h"
#include "ops/keys.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/norms.h"
#include "ops/numerics.h"
#include "ops/recurrent.h"
#include "ops/views.h"
#include "passes/batching/walk.h"

namespace unbent::passes::batching {
namespace {

template <class... Ops>
bool is_any_of(const Node& node) {
  return ((node.as<Ops>() != nullptr) || ...);
}

/// The axes of its first input along which an element of the node's result has several of them in it.
std::vector<int> combined_axes(const Node& node) {
  if (const auto* op = node.as<ops::Reduce>()) return op->axes;
  if (const auto* op = node.as<ops::Norm>()) return op->axes;
  if (const auto* op = node.as<ops::ArgReduce>()) return {op->axis};
  if (const auto* op = node.as<ops::PrefixScan>()) return {op->axis};
  if (const auto* op = node.as<ops::TopK>()) return {op->axis};
  if (const auto* op = node.as<ops::Softmax>()) return {op->axis};
  if (is_any_of<ops::Recurrent, ops::UniqueRows>(node)) return {0};
  if (is_any_of<ops::MatMul, ops::ByteMatMul, ops::RunningLogSumExp>(node)) return {-1};
  if (is_any_of<ops::Fourier>(node)) return {-2};
  std::vector<int> axes;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    if (node.op->window_along(axis).value_or(AxisWindow()).size > 1) axes.push_back(axis);
  }
  return axes;
}

/// Whether it takes something with rows and gives nothing with them.
bool loses_rows(const Walk& walk, const Node& node) {
  const auto has_rows = [&](const Value* value) {
    return std::ranges::any_of(value->shape(), [&](const Dim& size) { return walk.counts_rows(size); });
  };
  const auto lacks_rows = [&](const Value* value) {
    return !value->is_sequence() && value->bindings.empty() &&
           std::ranges::all_of(value->shape(), [&](const Dim& size) { return walk.lacks_rows(size); });
  };
  return node.regions.empty() && std::ranges::any_of(node.inputs, has_rows) &&
         std::ranges::all_of(node.outputs, lacks_rows);
}

/// Whether the rows are moved along this axis, or are broadcast against something else.
bool shifts_rows(const Walk& walk, const Node& node, int axis) {
  const auto has_rows = [&](const Value* x) { return x->dim(axis) == walk.rows(); };
  const auto has_others = [&](const Value* x) { return x->dim(axis) != 1 && walk.lacks_rows(x->dim(axis)); };
  if (const auto* op = node.as<ops::Slice>()) return op->axis == axis && has_rows(node.inputs[0]);
  if (const auto* op = node.as<ops::Pad>()) return op->before[axis] != 0 && has_rows(node.inputs[0]);
  return is_any_of<ops::Map>(node) && std::ranges::any_of(node.inputs, has_rows) &&
         std::ranges::any_of(node.inputs, has_others);
}

}  // namespace

bool works_across_rows(const Walk& walk, const Node& node) {
  if (const auto* op = node.as<If>()) return walk.counts_rows(op->condition);
  if (is_any_of<ops::Attention>(node)) return walk.counts_rows(node.inputs[1]->dim(-2));
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    if (shifts_rows(walk, node, axis)) return true;
  }
  return loses_rows(walk, node) || std::ranges::any_of(combined_axes(node), [&](int axis) {
           return walk.counts_rows(node.inputs[0]->dim(axis));
         });
}

}  // namespace unbent::passes::batching
