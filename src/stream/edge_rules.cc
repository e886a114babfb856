// Rules for the two ends of a stream: a few frames taken from either, or joined to either.

#include <algorithm>

#include "ops/build.h"
#include "ops/views.h"
#include "stream/rules.h"

namespace unbent::stream {

Rule end_slice_rule(Timeline& timeline, Node& node) {
  const ops::Slice& slice = *node.as<ops::Slice>();
  if (!slice.count.is_constant() || !slice.step.is_constant())
    timeline.refuse(node, "it takes a fixed number of frames, or fewer from a short input");
  const Track& from = timeline.track(node.inputs[0]);
  const int64_t reach = (slice.count.value() - 1) * slice.step.value();
  const Dim lowest = slice.start + std::min<int64_t>(reach, 0);
  const auto pick = [&slice, reach](Builder& b, Value* frames) {
    return ops::slice(b, frames, slice.axis, std::max<int64_t>(-reach, 0), slice.count, slice.step);
  };

  if (timeline.clock().growth(lowest) == 0) {
    const Read read{.source = node.inputs[0],
                    .size = std::abs(reach) + 1,
                    .skip = timeline.settle(node, lowest, "its start")};
    const auto build = [pick](Fragment& f, const Values& frames, Values& states) {
      states = {pick(f.b, frames[0])};
      return Values();
    };
    return {.steps = 1, .reads = {read}, .outputs = {{.state = 0}}, .build = build, .once = true};
  }

  const int64_t kept = timeline.settle(node, from.length - lowest, "its start");
  Builder b(timeline.graph(), &node);
  const auto build = [pick, kept, axis = slice.axis](Fragment& f, const Values& frames, Values& states) {
    Value* latest = ops::slice(f.b, ops::concat(f.b, {states[0], frames[0]}, axis), axis, f.steps(), kept);
    states = {latest, pick(f.b, latest)};
    return Values();
  };
  return {.steps = from.length,
          .reads = {in_step(node.inputs[0])},
          .initial = {ops::expand(b, ops::scalar(b, from.dtype, 0), from.dims(kept))},
          .outputs = {{.state = 1}},
          .build = build};
}

Rule concat_rule(Timeline& timeline, Node& node, int axis) {
  const auto timing = [&](const Value* value) { return timeline.timing(value); };
  const auto stream =
      std::ranges::find_if(node.inputs, [&](Value* x) { return timing(x) != Timing::Static; });
  if (timing(*stream) != Timing::Timed || std::ranges::count(node.inputs, Timing::Timed, timing) != 1)
    timeline.refuse(node, "it needs the whole input");
  const Values before(node.inputs.begin(), stream);
  const Values after(stream + 1, node.inputs.end());
  Builder b(timeline.graph(), &node);
  const Read read{.source = *stream,
                  .prefix = before.empty() ? nullptr : ops::concat(b, before, axis),
                  .suffix = after.empty() ? nullptr : ops::concat(b, after, axis)};
  return simple_rule(node, axis, read, [](Fragment& /*f*/, Value* frames) { return frames; });
}

}  // namespace unbent::stream
