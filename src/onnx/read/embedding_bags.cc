// The exporter's Loop has no state, and one scan output:
//
//   reduce(Gather(table, Slice(ids, Gather(starts, i), Gather(ends, i))))

#include "onnx/read/embedding_bags.h"

#include <algorithm>

#include "onnx/import/operators/control_flow.h"

namespace unbent::onnx {
namespace {

using Names = std::initializer_list<std::string_view>;

/// Null for a value from outside the body, and for one of its inputs.
SourceNode* producer(SourceGraph& body, ValueId id) {
  const auto found = std::ranges::find_if(
      body.nodes, [&](const SourceNode& node) { return std::ranges::count(node.outputs, id) > 0; });
  return id != kAbsent && found != body.nodes.end() ? &*found : nullptr;
}

bool is_one_of(const SourceNode* node, Names names) {
  return node != nullptr && node->domain.empty() && !node->inputs.empty() &&
         std::ranges::count(names, node->op_type) > 0;
}

/// The node that makes a value, if it is one of `wanted`, looking through those of `wrappers`.
SourceNode* made_by(SourceGraph& body, ValueId id, Names wanted, Names wrappers = {}) {
  SourceNode* node = producer(body, id);
  if (is_one_of(node, wrappers)) node = producer(body, node->inputs[0]);
  return is_one_of(node, wanted) ? node : nullptr;
}

/// Whether it takes a part of a tensor that is the same in every iteration.
bool picks_from_outside(SourceGraph& body, const SourceNode* node, size_t least_inputs) {
  return node != nullptr && node->inputs.size() >= least_inputs && producer(body, node->inputs[0]) == nullptr;
}

}  // namespace

void mark_embedding_bag(SourceNode& node) {
  if (node.control != Control::Loop || node.op_type != "Loop") return;
  SourceGraph& body = node.graphs.front();
  if (body.inputs.size() != 2 || body.outputs.size() != 2) return;
  // Tools that narrow a model's table or its floats add the conversions.
  SourceNode* reduction = made_by(body, body.outputs[1].id, {"ReduceMean", "ReduceMax"}, {"Cast"});
  if (reduction == nullptr) return;
  const SourceNode* rows = made_by(body, reduction->inputs[0], {"Gather"}, {"Cast", "DequantizeLinear"});
  if (!picks_from_outside(body, rows, 2)) return;
  const SourceNode* ids = made_by(body, rows->inputs[1], {"Slice"});
  if (!picks_from_outside(body, ids, 3)) return;
  for (const ValueId offset : {ids->inputs[1], ids->inputs[2]}) {
    if (!picks_from_outside(body, made_by(body, offset, {"Gather"}, {"Unsqueeze"}), 2)) return;
  }
  reduction->import = import_bag_reduction;
}

}  // namespace unbent::onnx
