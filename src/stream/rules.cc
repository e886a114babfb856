#include "stream/rules.h"

#include <algorithm>

#include "base/shape.h"
#include "ir/core_ops.h"
#include "ops/build.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/recurrent.h"
#include "ops/sequences.h"
#include "ops/views.h"

namespace unbent::stream {
namespace {

/// The node's inputs in a fragment, with `frames` for the timed ones.
Values operands(Fragment& f, const Timeline& timeline, const Node& node, const Values& frames) {
  Values values;
  auto next = frames.begin();
  for (Value* input : node.inputs)
    values.push_back(timeline.timing(input) == Timing::Timed ? *next++ : f.copy(input));
  return values;
}

/// Frame i of each output comes from frame i of each timed input.
Rule frame_wise_rule(Timeline& timeline, const Node& node) {
  const std::optional<int> axis =
      node.outputs.empty() ? std::nullopt : timeline.time_axis(node, node.output()->shape());
  if (!axis || !node.regions.empty() || !node.op->is_deterministic())
    timeline.refuse(node, "it needs the whole input");
  Rule rule{.steps = node.output()->dim(*axis),
            .outputs = std::vector<Rule::Output>(node.outputs.size(), {*axis})};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    Value* input = node.inputs[i];
    const int along = node.op->input_axis(node.inputs, i, *axis);
    const Timing timing = timeline.timing(input);
    const bool fits = timing == Timing::Timed
                          ? along == timeline.track(input).axis
                          : timing == Timing::Static && along != Op::kMixed &&
                                (along == Op::kUnrelated || timeline.clock().settled(input->dim(along)) == 1);
    if (!fits) timeline.refuse(node, "it needs the whole input");
    if (timing == Timing::Timed) rule.reads.push_back(in_step(input));
  }
  for (const Dim& size : node.op->sizes()) {
    if (std::ranges::any_of(size.symbols(),
                            [&](int symbol) { return timeline.symbol_timing(symbol) != Timing::Static; })) {
      timeline.refuse(node, "it depends on the length of the whole input");
    }
  }
  rule.build = [&](Fragment& f, const Values& frames, Values& /*states*/) {
    f.prepare_for(node);
    return f.b.add_all(node.op, operands(f, timeline, node, frames));
  };
  return rule;
}

/// It may also gather frames into groups, or deal them out.
Rule reshape_rule(Timeline& timeline, const Node& node) {
  const Track& from = timeline.track(node.inputs[0]);
  const std::optional<int> axis = timeline.time_axis(node, node.output()->shape());
  if (!axis) timeline.refuse(node, "it fixes the length of the input");
  int64_t outer = 1;
  int64_t inner = 1;
  for (int other = 0; other < node.output()->rank(); ++other) {
    if (other != *axis)
      (other < *axis ? outer : inner) *= timeline.settle(node, node.output()->dim(other), "its shape");
  }
  const int64_t frame = count_of(Extents(from.frame).subspan(from.axis));
  if (outer != count_of(Extents(from.frame).first(from.axis)) || std::min(inner, frame) <= 0 ||
      std::max(inner, frame) % std::min(inner, frame) != 0) {
    timeline.refuse(node, "it mixes time with another axis");
  }
  const int64_t gathered = std::max<int64_t>(inner / frame, 1);
  const int64_t dealt = std::max<int64_t>(frame / inner, 1);
  const Read read{.source = node.inputs[0], .size = gathered, .stride = gathered, .in_step = gathered == 1};
  Rule rule = simple_rule(node, *axis, read, [&, dealt](Fragment& f, Value* frames) {
    return ops::reshape(f.b, frames, timeline.track(node.output()).dims(f.steps() * dealt));
  });
  rule.frames_per_step = dealt;
  if (gathered == 1) rule.steps = from.length;
  return rule;
}

Rule expand_rule(Timeline& timeline, const Node& node) {
  const std::optional<int> axis = timeline.time_axis(node, node.output()->shape());
  if (!axis) timeline.refuse(node, "it fixes the length of the input");
  Rule rule{.steps = node.output()->dim(*axis), .outputs = {{*axis}}};
  if (timeline.timing(node.inputs[0]) == Timing::Timed) rule.reads = {in_step(node.inputs[0])};
  rule.build = [&](Fragment& f, const Values& frames, Values& /*states*/) {
    return Values{ops::expand(f.b, operands(f, timeline, node, frames)[0],
                              timeline.track(node.output()).dims(f.steps()))};
  };
  return rule;
}

Rule iota_rule(Timeline& timeline, const Node& node) {
  const auto build = [](Fragment& f, const Values& /*frames*/, Values& states) {
    Value* first = ops::size_value(f.b, count_steps(f, states[0]));
    return Values{ops::apply(f.b, Fn::Add, {ops::iota(f.b, f.steps()), first})};
  };
  return {.steps = node.output()->dim(0),
          .initial = {no_steps(timeline.graph())},
          .outputs = {{0}},
          .build = build};
}

Rule slice_rule(Timeline& timeline, Node& node, const ops::Slice& slice) {
  if (timeline.clock().growth(slice.count) <= 0) return end_slice_rule(timeline, node);
  const int64_t step = timeline.settle(node, slice.step, "its step");
  if (step <= 0) timeline.refuse(node, "it reverses time");
  const Read read{.source = node.inputs[0],
                  .stride = step,
                  .skip = timeline.settle(node, slice.start, "its start", equal(slice.count, 0))};
  return simple_rule(node, slice.axis, read, [axis = slice.axis, step](Fragment& f, Value* frames) {
    return ops::slice(f.b, frames, axis, 0, f.steps(), step);
  });
}

Rule pad_rule(Timeline& timeline, Node& node, ops::Pad pad) {
  expect_static(timeline, node, std::span(node.inputs).subspan(1));
  const Track& from = timeline.track(node.inputs[0]);
  if (timeline.clock().growth(pad.after[from.axis]) != 0)
    timeline.refuse(node, "its padding grows with the input");
  Builder b(timeline.graph(), &node);
  const int64_t before = timeline.settle(node, std::exchange(pad.before[from.axis], 0), "its padding");
  const Read read{.source = node.inputs[0],
                  .prefix = ops::expand(b, node.inputs[1], from.dims(before)),
                  .fill = node.inputs[1],
                  .after = std::exchange(pad.after[from.axis], 0)};
  for (Dims* amounts : {&pad.before, &pad.after}) {
    for (Dim& amount : *amounts) amount = timeline.settle(node, amount, "its padding");
  }
  return simple_rule(node, from.axis, read, [&node, pad](Fragment& f, Value* frames) {
    return ops::pad(f.b, frames, pad.before, pad.after, f.copy(node.inputs[1]));
  });
}

/// For the indices i / n of nearest upsampling.
std::optional<int64_t> repeats_of(const Value* indices) {
  const auto* map = indices->made_by<ops::Map>();
  if (map == nullptr || map->formula.size() != 3 || indices->producer->inputs.size() != 1 ||
      indices->producer->inputs[0]->made_by<ops::Iota>() == nullptr) {
    return std::nullopt;
  }
  const Step& last = map->formula.back();
  const Step& divisor = map->formula[last.args[1]];
  const bool divides = last.fn == Fn::Div && map->formula[last.args[0]].fn == Fn::Input &&
                       divisor.fn == Fn::Literal && divisor.integer > 0;
  return divides ? std::optional(divisor.integer) : std::nullopt;
}

Rule repeating_rule(Timeline& timeline, const Node& node, int axis) {
  const Track& from = timeline.track(node.inputs[0]);
  const int64_t times = repeats_of(node.inputs[1]).value_or(0);
  if (node.inputs[1]->rank() != 1 || node.inputs[1]->dim(0) != from.length * times)
    timeline.refuse(node, "it picks frames by their place in the whole input");
  Rule rule = simple_rule(node, axis, in_step(node.inputs[0]), [axis, times](Fragment& f, Value* frames) {
    Value* spread = ops::unsqueeze(f.b, frames, axis + 1);
    Dims shape = spread->shape();
    shape[axis + 1] = times;
    return ops::expand(f.b, spread, std::move(shape));
  });
  rule.steps = from.length;
  rule.frames_per_step = times;
  return rule;
}

Rule scan_rule(Timeline& timeline, Node& node, const ops::PrefixScan& scan) {
  if (scan.reverse) timeline.refuse(node, "it runs backwards in time");
  const Track& from = timeline.track(node.inputs[0]);
  // As in a run on the whole input, the total is not rounded on its way.
  const DType wide = is_float(from.dtype) ? DType::F64 : from.dtype;
  Builder b(timeline.graph(), &node);
  Value* start =
      ops::expand(b, ops::scalar(b, wide, scan.reduction == ops::Reduction::Product ? 1 : 0), from.dims(1));
  const auto build = [&, wide](Fragment& f, const Values& frames, Values& states) {
    Value* joined = ops::concat(f.b, {states[0], ops::cast(f.b, frames[0], wide)}, scan.axis);
    Value* totals = f.b.add(ops::PrefixScan(scan.reduction, scan.axis), {joined});
    states[0] = ops::slice(f.b, totals, scan.axis, f.steps(), 1);
    return Values{
        ops::cast(f.b, ops::slice(f.b, totals, scan.axis, scan.exclusive ? 0 : 1, f.steps()), from.dtype)};
  };
  return {from.length, 1, {in_step(node.inputs[0])}, {start}, {{scan.axis}}, build};
}

bool is_all(const Clock& clock, const Value* value, const Dim& size) {
  while (!value->fact.contents && value->producer != nullptr && value->producer->op->is_view()) {
    value = value->producer->inputs[0];
  }
  return value->fact.contents && std::ranges::all_of(*value->fact.contents, [&](const Dim& each) {
           return clock.settled(each - size) == 0;
         });
}

Rule recurrent_rule(Timeline& timeline, const Node& node, const ops::Recurrent& op) {
  using enum ops::Recurrent::Input;
  Value* projected = node.inputs[kProjected];
  if (op.backwards) timeline.refuse(node, "it runs backwards in time");
  if (!is_all(timeline.clock(), node.inputs[kLengths], projected->dim(0)))
    timeline.refuse(node, "it takes the lengths of its sequences");
  expect_static(timeline, node, std::span(node.inputs).subspan(kWeights, 1));
  expect_static(timeline, node, std::span(node.inputs).subspan(kState));
  Rule rule{.steps = projected->dim(0), .reads = {in_step(projected)}, .outputs = {{0}}};
  for (int state = 0; state + 1 < std::ssize(node.outputs); ++state) {
    rule.initial.push_back(node.inputs[kState + state]);
    rule.outputs.push_back({.state = state});
  }
  rule.build = [&node](Fragment& f, const Values& frames, Values& states) {
    Values inputs{frames[0], f.copy(node.inputs[kWeights]),
                  ops::expand(f.b, ops::size_value(f.b, f.steps()), {frames[0]->dim(1)})};
    inputs.insert(inputs.end(), states.begin(), states.end());
    while (inputs.size() < node.inputs.size()) inputs.push_back(f.copy(node.inputs[inputs.size()]));
    Values outputs = f.b.add_all(node.op, inputs);
    states.assign(outputs.begin() + 1, outputs.end());
    return outputs;
  };
  return rule;
}

Rule stacking_rule(Timeline& timeline, const Node& node, const ops::SequenceConcat& concat) {
  const Track& from = timeline.track(node.inputs[0]);
  const int64_t each = concat.stack ? 1 : from.frame[concat.axis + 1];
  Rule rule = simple_rule(node, concat.axis, in_step(node.inputs[0]), [&, each](Fragment& f, Value* frames) {
    return ops::reshape(f.b, ops::move_axis(f.b, frames, 0, concat.axis),
                        timeline.track(node.output()).dims(f.steps() * each));
  });
  rule.steps = from.length;
  rule.frames_per_step = each;
  return rule;
}

/// For a node whose first input is timed, if it works along time.
std::optional<Rule> rule_along_time(Timeline& timeline, Node& node, int axis) {
  if (node.as<ops::Reshape>() != nullptr) return reshape_rule(timeline, node);
  if (const auto* op = node.as<ops::Slice>(); op != nullptr && op->axis == axis)
    return slice_rule(timeline, node, *op);
  if (const auto* op = node.as<ops::PrefixScan>(); op != nullptr && op->axis == axis)
    return scan_rule(timeline, node, *op);
  if (const auto* op = node.as<ops::Recurrent>(); op != nullptr && axis == 0)
    return recurrent_rule(timeline, node, *op);
  if (const auto* op = node.as<ops::Pad>();
      op != nullptr && (op->before[axis] != 0 || op->after[axis] != 0)) {
    return pad_rule(timeline, node, *op);
  }
  if (const auto* op = node.as<ops::Gather>(); op != nullptr && op->axis == axis)
    return repeating_rule(timeline, node, axis);
  return window_rule(timeline, node, axis);
}

}  // namespace

void expect_static(const Timeline& timeline, const Node& node, std::span<Value* const> inputs) {
  for (const Value* input : inputs) {
    if (timeline.timing(input) != Timing::Static) timeline.refuse(node, "it needs the whole input");
  }
}

Value* no_steps(Graph& graph) { return graph.constant(Tensor::zeros(DType::I64, {})); }

Dim count_steps(Fragment& fragment, Value*& state) {
  Dim before = fragment.b.contents_of(state)[0];
  state = ops::size_value(fragment.b, before + fragment.steps());
  return before;
}

Rule find_rule(Timeline& timeline, Node& node) {
  if (node.as<Loop>() != nullptr) return loop_rule(timeline, node);
  if (node.as<ops::Iota>() != nullptr) return iota_rule(timeline, node);
  if (node.as<ops::Expand>() != nullptr) return expand_rule(timeline, node);
  if (const auto* op = node.as<ops::SequenceConcat>()) return stacking_rule(timeline, node, *op);
  if (const auto* op = node.as<ops::Concat>();
      op != nullptr && timeline.clock().growth(node.output()->dim(op->axis)) > 0) {
    return concat_rule(timeline, node, op->axis);
  }
  if (!node.inputs.empty() && timeline.timing(node.inputs[0]) == Timing::Timed) {
    if (std::optional<Rule> rule = rule_along_time(timeline, node, timeline.track(node.inputs[0]).axis))
      return std::move(*rule);
  }
  return frame_wise_rule(timeline, node);
}

}  // namespace unbent::stream
