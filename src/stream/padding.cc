#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "base/shape.h"
#include "ops/build.h"
#include "ops/sliding.h"
#include "passes/rewriter.h"
#include "stream/rules.h"

namespace unbent::stream {
namespace {

Value* pad_axis(Builder& b, Value* x, int axis, const Dim& before, const Dim& after, Value* fill) {
  Dims befores(x->rank());
  Dims afters(x->rank());
  befores[axis] = before;
  afters[axis] = after;
  return ops::pad(b, x, std::move(befores), std::move(afters), fill);
}

Value* padded_convolution(Builder& b, const Node& node, int axis) {
  ops::Conv conv = *node.as<ops::Conv>();
  Value* x =
      pad_axis(b, node.inputs[0], axis, std::exchange(conv.window.pad_before[axis - 1], 0),
               std::exchange(conv.window.pad_after[axis - 1], 0), ops::scalar(b, node.output()->dtype(), 0));
  return b.add(std::move(conv), {x, node.inputs[1]});
}

/// Between zeros, each place of a window on the input gives a stride of frames, of which the ends are cut.
Value* padded_transposed(Builder& b, const Node& node, int axis) {
  ops::ConvTranspose conv = *node.as<ops::ConvTranspose>();
  const int64_t stride = conv.window.strides[axis - 1];
  const int64_t span = ops::span_of(conv.window, axis - 1);
  const int64_t overlap = ceil_div(span, stride) - 1;
  const Dim before = std::exchange(conv.window.pad_before[axis - 1], overlap * stride);
  const Dim after = std::exchange(conv.window.pad_after[axis - 1], span - stride);
  if (!after.is_constant() || before.bounds().low < 0) return node.output();
  const int64_t beyond = ceil_div(std::max<int64_t>(span - stride - after.value(), 0), stride);
  Value* x = pad_axis(b, node.inputs[0], axis, overlap, beyond, ops::scalar(b, node.output()->dtype(), 0));
  return ops::slice(b, b.add(std::move(conv), {x, node.inputs[1]}), axis, before, node.output()->dim(axis));
}

Value* padded_pool(Builder& b, const Node& node, int axis) {
  ops::Pool pool = *node.as<ops::Pool>();
  ops::Window& window = pool.window;
  Value* x = node.inputs[0];
  const int time = axis - 1;
  const Dim before = std::exchange(window.pad_before[time], 0);
  const Dim after = std::exchange(window.pad_after[time], 0);
  // The last window may pass the padding.
  const Dim reach = (pool.positions[time] - 1) * window.strides[time] + ops::span_of(window, time);
  const Dim beyond = window.strides[time] == 1 ? 0 : max(reach - before - x->dim(axis) - after, 0);
  const DType dtype = x->dtype();
  if (pool.kind == ops::PoolKind::Max) {
    Value* lowest =
        is_float(dtype) ? ops::scalar(b, dtype, -HUGE_VAL) : ops::integer(b, dtype, lowest_integer(dtype));
    return b.add(std::move(pool), {pad_axis(b, x, axis, before, after + beyond, lowest)});
  }

  // An average over zeros in the place of cells that do not count is divided by the share that do.
  Value* zero = ops::scalar(b, dtype, 0);
  Value* one = ops::scalar(b, dtype, 1);
  Value* mean = b.add(pool, {pad_axis(b, x, axis, before, after + beyond, zero)});
  Value* counted = pad_axis(b, ops::expand(b, one, {1, x->dim(axis), 1}), 1, before, after,
                            pool.kind == ops::PoolKind::Average ? zero : one);
  const ops::Window along{{window.size[time]}, {window.strides[time]}, {window.dilations[time]}, {0}, {0}};
  Value* share =
      b.add(ops::Pool(pool.kind, along, {pool.positions[time]}), {pad_axis(b, counted, 1, 0, beyond, zero)});
  Dims spread(x->rank(), 1);
  spread[axis] = pool.positions[time];
  return ops::apply(b, Fn::Div, {mean, ops::reshape(b, share, std::move(spread))});
}

}  // namespace

void expose_padding(Graph& graph, const Clock& clock) {
  passes::Rewriter rewriter(graph);
  for (Node* node : graph.root()->nodes()) {
    const auto pad = node->as<ops::Conv>() != nullptr            ? padded_convolution
                     : node->as<ops::ConvTranspose>() != nullptr ? padded_transposed
                     : node->as<ops::Pool>() != nullptr          ? padded_pool
                                                                 : nullptr;
    if (node->parent == nullptr || node->outputs.size() != 1 || pad == nullptr) continue;
    const Value* x = node->inputs[0];
    for (int axis = 1; axis + 1 < x->rank(); ++axis) {
      if (!clock.affects(x->dim(axis))) continue;
      Builder b = rewriter.builder_at(node);
      Value* padded = pad(b, *node, axis);
      if (padded != node->output())
        rewriter.replace(node->output(), ops::reshape(b, padded, node->output()->shape()));
      break;
    }
  }
}

}  // namespace unbent::stream
