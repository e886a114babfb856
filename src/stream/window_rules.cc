// Rules for convolutions and pools along time.

#include "base/shape.h"
#include "ops/sliding.h"
#include "stream/rules.h"

namespace unbent::stream {
namespace {

ops::Window with_settled_pads(Timeline& timeline, const Node& node, ops::Window window) {
  for (Dims* amounts : {&window.pad_before, &window.pad_after}) {
    for (Dim& amount : *amounts) amount = timeline.settle(node, amount, "its padding");
  }
  return window;
}

/// `expose_padding` has made it give a stride of frames for each place of a window on its input.
Rule transposed_rule(Timeline& timeline, const Node& node, const ops::ConvTranspose& op) {
  expect_static(timeline, node, std::span(node.inputs).subspan(1));
  const Track& from = timeline.track(node.inputs[0]);
  const ops::ConvTranspose fixed(with_settled_pads(timeline, node, op.window), op.groups);
  const int64_t stride = op.window.strides[from.axis - 1];
  const int64_t span = ops::span_of(op.window, from.axis - 1);
  const int64_t size = ceil_div(span, stride);
  if (fixed.window.pad_before[from.axis - 1] != (size - 1) * stride ||
      fixed.window.pad_after[from.axis - 1] != span - stride) {
    timeline.refuse(node, "its padding along time is negative or depends on the length");
  }
  Rule rule = simple_rule(node, from.axis, {.source = node.inputs[0], .size = size},
                          [&node, fixed](Fragment& f, Value* frames) {
                            return f.b.add(fixed, {frames, f.copy(node.inputs[1])});
                          });
  rule.steps = from.length - (size - 1);
  rule.frames_per_step = stride;
  return rule;
}

/// `expose_padding` has left the window with no padding along time.
Rule sliding_rule(Timeline& timeline, const Node& node, const ops::Window& window) {
  if (node.outputs.size() != 1) timeline.refuse(node, "its indices depend on the length of the whole input");
  expect_static(timeline, node, std::span(node.inputs).subspan(1));
  const int axis = timeline.track(node.inputs[0]).axis;
  Read read{
      .source = node.inputs[0], .size = ops::span_of(window, axis - 1), .stride = window.strides[axis - 1]};
  read.in_step = read.size == 1 && read.stride == 1;
  const ops::Window fixed = with_settled_pads(timeline, node, window);
  return simple_rule(node, axis, read, [&, fixed](Fragment& f, Value* frames) {
    if (const auto* conv = node.as<ops::Conv>())
      return f.b.add(ops::Conv(fixed, conv->groups), {frames, f.copy(node.inputs[1])});
    const Dims shape = timeline.track(node.output()).dims(f.steps());
    return f.b.add(ops::Pool(node.as<ops::Pool>()->kind, fixed, {shape.begin() + 1, shape.end() - 1}),
                   {frames});
  });
}

}  // namespace

std::optional<Rule> window_rule(Timeline& timeline, const Node& node) {
  if (const auto* op = node.as<ops::Pool>()) return sliding_rule(timeline, node, op->window);
  if (const auto* op = node.as<ops::Conv>()) return sliding_rule(timeline, node, op->window);
  if (const auto* op = node.as<ops::ConvTranspose>()) return transposed_rule(timeline, node, *op);
  return std::nullopt;
}

}  // namespace unbent::stream
