#pragma once

#include "stream/fragment.h"

namespace unbent::stream {

/// Turns the padding that convolutions and pools do along time into Pad nodes, whose rule is shared.
void expose_padding(Graph& graph, const Clock& clock);
/// Prepares loops for `loop_rule`. Only a Timeline understands the graph after that.
void expose_scans(Graph& graph, const Clock& clock);

/// A place along time, as `first + stride * iteration`.
struct Pace {
  int64_t first = 0;
  int64_t stride = 1;
};
/// None unless the place moves forwards so.
std::optional<Pace> pace_of(const Node& loop, const Dim& place);

/// All throw Error if the node, which is timed, cannot run on a stream.
Rule find_rule(Timeline& timeline, Node& node);
/// For a Loop that reads a frame at each iteration.
Rule loop_rule(Timeline& timeline, Node& node);
/// For a Slice of a few frames, near the start or the end.
Rule end_slice_rule(Timeline& timeline, Node& node);
/// For a node that slides a window along `axis`, which is time in its first input; else none.
std::optional<Rule> window_rule(Timeline& timeline, const Node& node, int axis);
/// For a Concat along time.
Rule concat_rule(Timeline& timeline, Node& node, int axis);

inline Read in_step(Value* source) { return {.source = source, .in_step = true}; }

/// A node of one output whose chunks are made from those of one read, by make(fragment, frames).
template <class Make>
Rule simple_rule(const Node& node, int axis, Read read, const Make& make) {
  return {.steps = node.output()->dim(axis),
          .reads = {std::move(read)},
          .outputs = {{axis}},
          .build = [make](Fragment& f, const Values& frames, Values& /*states*/) {
            return Values{make(f, frames[0])};
          }};
}

void expect_static(const Timeline& timeline, const Node& node, std::span<Value* const> inputs);

/// Starts a state that counts steps.
Value* no_steps(Graph& graph);
/// The steps before this chunk, given that state, which it advances.
Dim count_steps(Fragment& fragment, Value*& state);

}  // namespace unbent::stream
