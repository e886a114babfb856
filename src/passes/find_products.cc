// Products and convolutions with constant weights become the ops that pack them once.

#include "passes/find_products.h"

#include <algorithm>

#include "ops/build.h"
#include "ops/linear.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/sliding.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

/// Broadcast weights are left alone: packed, they could be far larger than the model.
bool has_packable_weights(const Node& node) {
  const Tensor* weights = node.inputs[1]->constant();
  if (weights == nullptr || weights->count() == 0) return false;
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
  Value* matrix = b.constant(Tensor::view(all.dtype(), shape, all.data(), strides, all.owner()));
  const Values inputs = ops::with_neutral_epilogue(b, {x, matrix}, shape[1]);
  if (all.dtype() != DType::F32) return b.add(ops::Linear(ops::HalfWeights()), inputs);
  return b.add(ops::Linear(), inputs);
}

Values matmul_to_linear(Builder& b, const Node& node) {
  if (!multiplies_by_weights(node) || node.inputs[1]->dtype() != DType::F32) return {};
  return {as_linear(b, node.inputs[0], node)};
}

/// A tile is a poor fit for an outer product, or for dots of other numbers than float32.
Values matmul_to_elements(Builder& b, const Node& node) {
  if (node.as<ops::MatMul>() == nullptr) return {};
  Value* left = node.inputs[0];
  Value* right = node.inputs[1];
  const DType dtype = left->dtype();
  // A sum starts from zero, and so is never -0.
  if (left->dim(-1) == 1 && right->dim(-2) == 1)
    return {ops::apply(b, Fn::Add, {ops::apply(b, Fn::Mul, {left, right}), ops::scalar(b, dtype, 0)})};
  if (dtype == DType::F32 || left->dim(-2) != 1 || right->dim(-1) != 1) return {};
  Dims row = right->shape();
  std::swap(row[row.size() - 2], row.back());
  return {
      ops::reduce(b, ops::Reduction::Sum, ops::apply(b, Fn::Mul, {left, ops::reshape(b, right, row)}), {-1})};
}

/// The padding of a model's own input lies before the transpose that puts its channels last.
Values fold_padding(Builder& b, const Node& node) {
  const auto* conv = node.as<ops::Conv>();
  if (conv == nullptr) return {};
  const auto* transpose = node.inputs[0]->made_by<ops::Transpose>();
  const Value* padded = transpose != nullptr ? node.inputs[0]->producer->inputs[0] : node.inputs[0];
  const auto* pad = padded->made_by<ops::Pad>();
  if (pad == nullptr || ops::uniform_value(padded->producer->inputs[1]) != 0.0) return {};
  ops::Window window = conv->window;
  for (int axis = 0; axis < padded->rank(); ++axis) {
    const int source = transpose != nullptr ? transpose->order[axis] : axis;
    if (pad->before[source] == 0 && pad->after[source] == 0) continue;
    if (axis == 0 || axis + 1 == padded->rank()) return {};
    window.pad_before[axis - 1] = window.pad_before[axis - 1] + pad->before[source];
    window.pad_after[axis - 1] = window.pad_after[axis - 1] + pad->after[source];
  }
  Value* x = padded->producer->inputs[0];
  if (transpose != nullptr) x = ops::transpose(b, x, transpose->order);
  return {b.add(ops::Conv(window, conv->groups), {x, node.inputs[1]})};
}

template <class Convolution>
Values prepare_convolution(Builder& b, const Node& node) {
  constexpr bool kTransposed = std::is_same_v<Convolution, ops::ConvTranspose>;
  const auto* conv = node.as<Convolution>();
  if (conv == nullptr || node.inputs[1]->dtype() != DType::F32 || !has_packable_weights(node)) return {};
  if (conv->groups == 1 && is_pointwise(conv->window)) {
    return {linear(b, node.inputs[0], node.inputs[1], kTransposed ? 0 : 1, kTransposed ? 1 : 0)};
  }
  return {b.add(ops::FusedConv(conv->window, conv->groups, kTransposed),
                ops::with_neutral_epilogue(b, node.inputs, node.output()->dim(-1)))};
}

}  // namespace

bool multiplies_by_weights(const Node& node) {
  if (node.as<ops::MatMul>() == nullptr || !has_packable_weights(node)) return false;
  const Value* weights = node.inputs[1];
  return weights->dim(-2) * weights->dim(-1) == weights->constant()->count();
}

Value* as_linear(Builder& b, Value* x, const Node& node) {
  const Value* weights = node.inputs[1];
  return linear(b, x, weights, weights->rank() - 2, weights->rank() - 1);
}

void find_products(Rewriter& rewriter) {
  rewriter.apply({{"matmul to linear", matmul_to_linear},
                  {"matmul to elements", matmul_to_elements},
                  {"fold padding", fold_padding},
                  {"prepare convolution", prepare_convolution<ops::Conv>},
                  {"prepare transposed convolution", prepare_convolution<ops::ConvTranspose>}});
}

}  // namespace unbent::passes
