#include "backends/cuda/row_op.h"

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
  if (node.as<ops::GatherRows>() == nullptr) return {};
  RowOp op;
  op.dtype = node.output()->dtype();
  if (op.dtype != DType::F32 && op.dtype != DType::U8 && op.dtype != DType::I8) return {};
  op.shape = node.output()->shape();
  op.map = RowOp::Map::First;
  return {b.add(std::move(op), node.inputs)};
}

/// The float32 RowOp with no residual that makes these same rows, for `user` alone.
const Node* row_source(const Value* value, const Node& user) {
  const Node* maker = sole_source(value, user);
  const auto* op = maker != nullptr ? maker->as<RowOp>() : nullptr;
  return op != nullptr && !op->has_residual && op->dtype == DType::F32 ? maker : nullptr;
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
  if (!is_plain_sum(node) || node.inputs[0]->shape() != node.inputs[1]->shape()) return {};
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

}  // namespace

const Node* sole_source(const Value* value, const Node& user) {
  if (value->producer == nullptr || passes::sole_user(value) != &user || value->users.size() > 1)
    return nullptr;
  const Node* maker = value->producer;
  if (maker->as<ops::Reshape>() == nullptr) return maker;
  const bool keeps_rows =
      value->rank() > 0 && maker->inputs[0]->rank() > 0 && maker->inputs[0]->dim(-1) == value->dim(-1);
  return keeps_rows ? sole_source(maker->inputs[0], *maker) : nullptr;
}

bool is_plain_sum(const Node& node) {
  const auto* map = node.as<ops::Map>();
  if (map == nullptr || node.inputs.size() != 2 || map->formula.size() != 3) return false;
  const Formula& steps = map->formula;
  return steps[0].fn == Fn::Input && steps[1].fn == Fn::Input && steps[2].fn == Fn::Add &&
         steps[2].args[0] != steps[2].args[1];
}

void fuse_rows(passes::Rewriter& rewriter) {
  rewriter.apply({{"norm of rows", from_norm}, {"map of rows", from_gather}});
  rewriter.apply({{"join norm and map", join_norm_and_map}});
  rewriter.apply({{"join residual", join_residual}});
}

}  // namespace unbent::cuda
