// Rules for convolutions and pools along time.

#include "base/shape.h"
#include "ops/sliding.h"
#include "stream/rules.h"

namespace unbent::stream {
namespace {

/// `expose_padding` has made it give a stride of frames for each place of a window on its input.
Rule transposed_rule(Timeline& timeline, const Node& node, const ops::ConvTranspose& op) {
  expect_static(timeline, node, std::span(node.inputs).subspan(1));
  const Track& from = timeline.track(node.inputs[0]);
  ops::ConvTranspose fixed = op;
  for (Dims* amounts : {&fixed.window.pad_before, &fixed.window.pad_after}) {
    for (Dim& amount : *amounts) amount = timeline.settle(node, amount, "its padding");
  }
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
Rule sliding_rule(Timeline& timeline, const Node& node, int axis, const AxisWindow& window) {
  if (node.outputs.size() != 1) timeline.refuse(node, "its indices depend on the length of the whole input");
  if (window.pad_before != 0 || window.pad_after != 0) timeline.refuse(node, "it pads the whole input");
  expect_static(timeline, node, std::span(node.inputs).subspan(1));
  Read read{.source = node.inputs[0], .size = window.span(), .stride = window.stride};
  read.in_step = read.size == 1 && read.stride == 1;
  Dims before(node.output()->rank());
  Dims after = before;
  for (int each = 0; each < node.output()->rank(); ++each) {
    const AxisWindow other = node.op->window_along(each).value_or(AxisWindow());
    before[each] = timeline.settle(node, other.pad_before, "its padding");
    after[each] = timeline.settle(node, other.pad_after, "its padding");
  }
  return simple_rule(node, axis, read, [&, before, after](Fragment& f, Value* frames) {
    Values inputs{frames};
    for (Value* input : std::span(node.inputs).subspan(1)) inputs.push_back(f.copy(input));
    const Dims shape = timeline.track(node.output()).dims(f.steps());
    return f.b.add_all(node.op->with_padding(before, after, shape), inputs)[0];
  });
}

}  // namespace

std::optional<Rule> window_rule(Timeline& timeline, const Node& node, int axis) {
  if (const std::optional<AxisWindow> window = node.op->window_along(axis))
    return sliding_rule(timeline, node, axis, *window);
  const auto* transposed = node.as<ops::ConvTranspose>();
  if (transposed != nullptr && transposed->window.along(axis))
    return transposed_rule(timeline, node, *transposed);
  return std::nullopt;
}

}  // namespace unbent::stream
