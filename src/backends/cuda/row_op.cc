#include "backends/cuda/row_op.h"

#include <algorithm>

#include "backends/cuda/lowering.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/views.h"

namespace unbent::cuda {
namespace {

Values from_norm(Builder& b, const Node& node) {
  const auto* norm = node.as<ops::Norm>();
  if (norm == nullptr || node.output()->dtype() != DType::F32 ||
      norm->axes != std::vector{node.output()->rank() - 1})
    return {};
  const auto is_one_row = [](const Value* value) {
    return product(std::span(value->shape()).first(value->rank() - 1)) == 1;
  };
  if (!is_one_row(node.inputs[1]) || !is_one_row(node.inputs[2])) return {};
  RowOp op;
  op.shape = node.output()->shape();
  op.norm = norm->kind;
  op.epsilon = norm->epsilon;
  return {b.add(std::move(op), node.inputs)};
}

Values from_gather(Builder& b, const Node& node) {
  if (node.as<ops::GatherRows>() == nullptr || node.output()->dtype() != DType::F32) return {};
  RowOp op;
  op.shape = node.output()->shape();
  op.map = RowOp::Map::First;
  return {b.add(std::move(op), node.inputs)};
}

/// The RowOp with no residual that makes these same rows, for `user` alone.
const Node* row_source(const Value* value, const Node& user) {
  if (value->producer == nullptr || passes::sole_user(value) != &user || value->users.size() > 1)
    return nullptr;
  const Node* maker = value->producer;
  if (const auto* op = maker->as<RowOp>()) return op->has_residual ? nullptr : maker;
  const bool keeps_rows = maker->as<ops::Reshape>() != nullptr && value->rank() > 0 &&
                          maker->inputs[0]->rank() > 0 && maker->inputs[0]->dim(-1) == value->dim(-1);
  return keeps_rows ? row_source(maker->inputs[0], *maker) : nullptr;
}

Values join_norm_and_map(Builder& b, const Node& node) {
  const Node* first = node.as<RowOp>() != nullptr ? row_source(node.inputs[0], node) : nullptr;
  if (first == nullptr) return {};
  const bool maps_last = !node.as<RowOp>()->norm;
  const Node& norm = maps_last ? *first : node;
  const Node& gather = maps_last ? node : *first;
  RowOp op = *norm.as<RowOp>();
  if (op.map != RowOp::Map::None || gather.as<RowOp>()->norm || node.as<RowOp>()->has_residual ||
      (maps_last && gather.inputs[1]->dim(1) != 1)) {
    return {};
  }
  op.shape = node.output()->shape();
  op.map = maps_last ? RowOp::Map::Last : RowOp::Map::First;
  return {b.add(std::move(op),
                {first->inputs[0], norm.inputs[1], norm.inputs[2], gather.inputs[1], gather.inputs[2]})};
}

Values join_residual(Builder& b, const Node& node) {
  const auto* map = node.as<ops::Map>();
  if (map == nullptr || node.inputs.size() != 2 || map->formula.size() != 3 ||
      map->formula[2].fn != Fn::Add || map->formula[0].fn != Fn::Input || map->formula[1].fn != Fn::Input ||
      map->formula[2].args[0] == map->formula[2].args[1] ||
      node.inputs[0]->shape() != node.inputs[1]->shape()) {
    return {};
  }
  for (const int side : {1, 0}) {
    const Node* source = row_source(node.inputs[side], node);
    if (source == nullptr) continue;
    RowOp op = *source->as<RowOp>();
    op.shape = node.output()->shape();
    op.has_residual = true;
    Values inputs = source->inputs;
    inputs.push_back(node.inputs[1 - side]);
    return {b.add(std::move(op), inputs)};
  }
  return {};
}

void run_rows(const Call& call, Rows rows, bool has_map, bool has_residual) {
  const View& x = call.input(0);
  const View& out = call.output();
  if (out.count() == 0) return;
  rows.x = floats_of(x);
  rows.x_stride = x.row_stride();
  rows.x_rows = x.row_count();
  rows.out = floats_of(out);
  rows.count = out.row_count();
  rows.width = x.dim(-1);
  rows.segments = out.dim(-1) / rows.width;
  size_t next = 1;
  if (rows.kind != Rows::kCopy) {
    const auto stride = [](const View& view) { return view.dim(-1) == 1 ? 0 : view.stride(-1); };
    rows.scale = call.input(next).as<float>();
    rows.scale_stride = stride(call.input(next++));
    rows.bias = call.input(next).as<float>();
    rows.bias_stride = stride(call.input(next++));
  }
  if (has_map) {
    rows.map = call.input(next++).as<i64>();
    rows.fill = call.input(next++).as<float>();
  }
  if (has_residual) rows.residual = call.input(next).as<float>();
  stream_of(call).launch(Builtin::Rows, for_warps(rows.count), rows);
}

}  // namespace

void fuse_rows(passes::Rewriter& rewriter) {
  rewriter.apply({{"norm of rows", from_norm}, {"map of rows", from_gather}});
  rewriter.apply({{"join norm and map", join_norm_and_map}});
  rewriter.apply({{"join residual", join_residual}});
}

Lowered lower_row_op(const Node& node, Lowering& /*with*/) {
  static_assert(Rows::kL2 == 1 + static_cast<int>(ops::NormKind::L2));
  const auto& op = *node.as<RowOp>();
  const Rows rows{.kind = op.norm ? 1 + static_cast<i64>(*op.norm) : 0,
                  .epsilon = op.epsilon,
                  .fills_result = op.map == RowOp::Map::Last};
  Lowered lowered =
      lowered_as(node, [rows, has_map = op.map != RowOp::Map::None, has_residual = op.has_residual](
                           Call& call) { run_rows(call, rows, has_map, has_residual); });
  lowered.inputs[0].layout = Layout::Rows;
  for (KernelInput& operand : std::span(lowered.inputs).subspan(op.norm ? 3 : 1))
    operand.layout = Layout::Dense;
  lowered.name = op.norm ? "norm" : "gather_rows";
  return lowered;
}

}  // namespace unbent::cuda
