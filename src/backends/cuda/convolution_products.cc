// Convolutions as products. A table of pixel numbers, made once for each shape, says what each window holds.

#include <algorithm>
#include <numeric>

#include "backends/cuda/layer_op.h"
#include "backends/cuda/weights.h"
#include "ops/build.h"
#include "ops/movement.h"

namespace unbent::cuda {
namespace {

/// As [N, spatial..., taps * C], by a view of windows that lie edge to edge.
Value* tiled_windows(Builder& b, Value* x, const ops::Window& window, Dims shape) {
  const int axes = x->rank() - 2;
  Dims split{x->dim(0)};
  std::vector<int> order(2 * axes + 2);
  for (int axis = 0; axis < axes; ++axis) {
    x = ops::slice(b, x, axis + 1, 0, shape[axis + 1] * window.size[axis]);
    split.insert(split.end(), {shape[axis + 1], window.size[axis]});
    order[axis + 1] = 2 * axis + 1;
    order[axes + axis + 1] = 2 * axis + 2;
  }
  split.push_back(x->dim(-1));
  order.back() = 2 * axes + 1;
  return ops::reshape(b, ops::transpose(b, ops::reshape(b, x, split), order), std::move(shape));
}

/// The same for any windows. `fill` is what the padding holds.
Value* gathered_windows(Builder& b, Value* x, const ops::Window& window, Dims shape, Value* fill) {
  const int axes = x->rank() - 2;
  Dims image = x->shape();
  image.back() = 1;
  const auto with_ends = [](Dims pads) {
    pads.insert(pads.begin(), 0);
    pads.emplace_back(0);
    return pads;
  };
  Value* numbers =
      ops::pad(b, ops::reshape(b, ops::iota(b, product(image)), image), with_ends(window.pad_before),
               with_ends(window.pad_after), ops::integer(b, DType::I64, -1));
  for (int axis = axes; axis-- > 0;) {
    Values taps;
    for (int64_t tap = 0; tap < window.size[axis]; ++tap)
      taps.push_back(ops::slice(b, numbers, axis + 1, tap * window.dilations[axis], shape[axis + 1],
                                window.strides[axis]));
    numbers = ops::concat(b, taps, -1);
  }
  const Dim pixels = product(std::span(shape).first(axes + 1));
  Value* rows = b.add(ops::GatherRows(), {ops::reshape(b, x, {product(image), x->dim(-1)}),
                                          ops::reshape(b, numbers, {pixels, numbers->dim(-1)}), fill});
  return ops::reshape(b, rows, std::move(shape));
}

/// [O, C, size...] as [taps * C, O].
Tensor as_matrix(const Tensor& filter) {
  std::vector<int> order(filter.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  const int64_t outputs = filter.shape()[0];
  return filter.transposed(order)
      .dense()
      .reshaped({outputs, filter.count() / outputs})
      .transposed(std::array{1, 0});
}

Value* as_product(Builder& b, const Node& node) {
  const auto& conv = *node.as<ops::FusedConv>();
  const ops::Window& window = conv.window;
  Values inputs = node.inputs;
  inputs[1] = b.constant(as_matrix(*inputs[1]->constant()));
  Dims shape = node.output()->shape();
  shape.back() = inputs[1]->dim(0);
  const auto is_zero = [](const Dim& pad) { return pad == 0; };
  const bool tiles = window.size == window.strides && count_of(window.dilations) == 1 &&
                     std::ranges::all_of(window.pad_before, is_zero) &&
                     std::ranges::all_of(window.pad_after, is_zero);
  Value* fill = ops::format_of<ops::IntegerWeights>(conv) != nullptr ? inputs[ops::IntegerWeights::kZero]
                                                                     : ops::scalar(b, DType::F32, 0);
  // A product gathers only pixels that are whole multiples of 16 bytes.
  inputs[0] = tiles && mod(inputs[0]->dim(-1), 16) != 0 ? tiled_windows(b, inputs[0], window, shape)
                                                        : gathered_windows(b, inputs[0], window, shape, fill);
  ops::Linear linear(conv.format);
  linear.epilogue = conv.epilogue;
  linear.reaches_jump = conv.reaches_jump;
  return b.add(std::move(linear), inputs);
}

bool is_better_as_product(const Node& node, const Roundings& roundings) {
  const auto* conv = node.as<ops::FusedConv>();
  if (conv == nullptr || conv->transposed || conv->groups != 1 || conv->window.size.size() > 3) return false;
  const auto may_crop = [](const Dim& pad) { return pad.bounds().low < 0; };
  const Tensor* filter = node.inputs[1]->constant();
  if (filter == nullptr || filter->count() == 0 || std::ranges::any_of(conv->window.pad_before, may_crop) ||
      std::ranges::any_of(conv->window.pad_after, may_crop)) {
    return false;
  }
  if (ops::format_of<ops::IntegerWeights>(*conv) != nullptr) return true;
  return std::ranges::equal(conv->window.size, conv->window.strides, std::less_equal()) &&
         has_packable_constants(node) && roundings.of(node) == Rounding::Half;
}

}  // namespace

void make_convolutions_products(passes::Rewriter& rewriter, Rounding asked) {
  const Roundings roundings(rewriter.graph(), asked);
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    if (!is_better_as_product(*node, roundings) || !rewriter.admit("convolution as a product", *node)) return;
    Builder b = rewriter.builder_at(node);
    rewriter.replace(node->output(), as_product(b, *node));
  });
}

}  // namespace unbent::cuda
