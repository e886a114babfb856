#include "backends/cuda/layer_op.h"

#include "backends/cuda/weights.h"
#include "ops/rounded_runs.h"

namespace unbent::cuda {
namespace {

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin() + 1, second.end());
  return first;
}

bool is_plain(const RowOp& op) { return op.operand_count() == 0; }

Values join_before(Builder& b, const Node& node) {
  const auto* layer = node.as<LayerOp>();
  if (layer == nullptr || !is_plain(layer->before) || node.inputs[0]->dim(-1) == 0) return {};
  const Node* source = sole_source(node.inputs[0], node);
  if (source == nullptr || source->as<RowOp>() == nullptr || source->as<RowOp>()->has_residual ||
      is_plain(*source->as<RowOp>()))
    return {};
  LayerOp op = *layer;
  op.before = *source->as<RowOp>();
  return {b.add(std::move(op), joined(source->inputs, node.inputs))};
}

Values join_products(Builder& b, const Node& node) {
  const auto* second = node.as<LayerOp>();
  const Node* source = second != nullptr ? sole_source(node.inputs[0], node) : nullptr;
  const auto* first = source != nullptr ? source->as<LayerOp>() : nullptr;
  const auto is_one_half_product = [](const LayerOp& op) {
    return op.products.size() == 1 && op.products[0].rounding == Rounding::Half;
  };
  if (first == nullptr || !is_one_half_product(*first) || !is_one_half_product(*second) ||
      !is_plain(first->after) || !is_plain(second->before))
    return {};
  const ops::Epilogue& between = first->products[0].linear.epilogue;
  const int64_t hidden = source->output()->dim(-1).value();
  if (between.has_gate || between.has_residual || hidden % TilesForm::kHiddenColumns != 0 ||
      node.output()->dim(-1).value() > LayerOp::kWidestPair) {
    return {};
  }
  LayerOp op = *second;
  op.before = first->before;
  op.products.insert(op.products.begin(), first->products[0]);
  return {b.add(std::move(op), joined(source->inputs, node.inputs))};
}

Values join_after(Builder& b, const Node& node) {
  const auto* rows = node.as<RowOp>();
  if (rows == nullptr || !rows->norm || rows->map != RowOp::Map::None) return {};
  const Node* source = sole_source(node.inputs[0], node);
  const auto* layer = source != nullptr ? source->as<LayerOp>() : nullptr;
  if (layer == nullptr || !is_plain(layer->after) || !layer->products.back().uses_tensor_cores() ||
      source->output()->dim(-1).value() > LayerOp::kWidestNorm) {
    return {};
  }
  LayerOp op = *layer;
  op.after = *rows;
  return {b.add(std::move(op), joined(source->inputs, node.inputs))};
}

}  // namespace

bool suits_layer(const Node& node) {
  const auto* format = ops::format_of<ops::WeightOnly>(*node.op);
  return node.as<ops::Linear>() != nullptr && (format == nullptr || !format->rounds_input) &&
         has_packable_constants(node);
}

Values round_input(Builder& b, const Node& node) {
  const auto* format = ops::format_of<ops::WeightOnly>(*node.op);
  if (format == nullptr || !format->rounds_input) return {};
  const auto op = ops::as_product(*node.op)->clone();
  std::get<ops::WeightOnly>(op->format).rounds_input = false;
  return b.add_all(op, joined({ops::rounded_in_runs(b, node.inputs[0])}, node.inputs));
}

void fuse_layers(passes::Rewriter& rewriter, Rounding asked) {
  const Roundings roundings(rewriter.graph(), asked);
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    if (!suits_layer(*node) || !rewriter.admit("layer", *node)) return;
    const auto op = std::make_shared<LayerOp>();
    op->before.shape = node->inputs[0]->shape();
    op->products = {
        {*node->as<ops::Linear>(), roundings.of(*node), static_cast<int>(node->inputs.size()) - 1}};
    op->after.shape = node->output()->shape();
    rewriter.rewrite_in_place(node, op, Values(node->inputs));
  });
  rewriter.apply({{"join rows before a product", join_before}});
  rewriter.apply({{"join two products", join_products}});
  rewriter.apply({{"join a norm after a product", join_after}});
}

}  // namespace unbent::cuda
