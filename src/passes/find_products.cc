// Products and convolutions with constant weights become the ops that pack them once.

#include <algorithm>

#include "ops/build.h"
#include "ops/linear.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/sliding.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

/// Broadcast weights are left alone: packed, they could be far larger than the model.
bool has_packable_weights(const Node& node) {
  const Tensor* weights = node.inputs[1]->constant();
  if (weights == nullptr || weights->dtype() != DType::F32 || weights->count() == 0) return false;
  for (int axis = 0; axis < weights->rank(); ++axis) {
    if (weights->strides()[axis] == 0 && weights->shape()[axis] > 1) return false;
  }
  return true;
}

/// Sizes of 1 come and go in the view alone, so the weights are not copied.
Value* linear(Builder& b, Value* x, const Value* weights, int depth_axis, int column_axis) {
  const Tensor& all = *weights->constant();
  const Shape shape{all.shape()[depth_axis], all.shape()[column_axis]};
  const Shape strides{all.strides()[depth_axis], all.strides()[column_axis]};
  Value* matrix = b.constant(Tensor::view(DType::F32, shape, all.data(), strides, all.owner()));
  return b.add(ops::Linear(), ops::with_neutral_epilogue(b, {x, matrix}, shape[1]));
}

Values matmul_to_linear(Builder& b, const Node& node) {
  if (node.as<ops::MatMul>() == nullptr || !has_packable_weights(node)) return {};
  const Value* weights = node.inputs[1];
  if (weights->dim(-2) * weights->dim(-1) != weights->constant()->count()) return {};
  return {linear(b, node.inputs[0], weights, weights->rank() - 2, weights->rank() - 1)};
}

Values fold_padding(Builder& b, const Node& node) {
  const auto* conv = node.as<ops::Conv>();
  const auto* pad = conv != nullptr ? node.inputs[0]->made_by<ops::Pad>() : nullptr;
  if (pad == nullptr) return {};
  const Values& padded = node.inputs[0]->producer->inputs;
  const auto is_spatial = [](const Dims& amounts) { return amounts.front() == 0 && amounts.back() == 0; };
  if (ops::uniform_value(padded[1]) != 0.0 || !is_spatial(pad->before) || !is_spatial(pad->after)) return {};
  ops::Window window = conv->window;
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    window.pad_before[axis] = window.pad_before[axis] + pad->before[axis + 1];
    window.pad_after[axis] = window.pad_after[axis] + pad->after[axis + 1];
  }
  return {b.add(ops::Conv(window, conv->groups), {padded[0], node.inputs[1]})};
}

template <class Convolution>
Values prepare_convolution(Builder& b, const Node& node) {
  constexpr bool kTransposed = std::is_same_v<Convolution, ops::ConvTranspose>;
  const auto* conv = node.as<Convolution>();
  if (conv == nullptr || !has_packable_weights(node)) return {};
  if (conv->groups == 1 && is_pointwise(conv->window)) {
    return {linear(b, node.inputs[0], node.inputs[1], kTransposed ? 0 : 1, kTransposed ? 1 : 0)};
  }
  return {b.add(ops::FusedConv(conv->window, conv->groups, kTransposed),
                ops::with_neutral_epilogue(b, node.inputs, node.output()->dim(-1)))};
}

}  // namespace

void find_products(Rewriter& rewriter) {
  rewriter.apply({{"matmul to linear", matmul_to_linear},
                  {"fold padding", fold_padding},
                  {"prepare convolution", prepare_convolution<ops::Conv>},
                  {"prepare transposed convolution", prepare_convolution<ops::ConvTranspose>}});
}

}  // namespace unbent::passes
