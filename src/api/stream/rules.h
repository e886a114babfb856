#pragma once

#include "api/stream/timeline.h"

namespace unbent::stream {

/// Turns the padding that convolutions and pools do along time into Pad nodes, whose rule is shared.
void expose_padding(Graph& graph, const Clock& clock);

/// Both throw Error if the node, which is timed, cannot run on a stream.
Rule find_rule(Timeline& timeline, Node& node);
/// For a Loop that reads a frame at each iteration.
Rule loop_rule(Timeline& timeline, Node& node);

/// Starts a state that counts steps.
Value* no_steps(Graph& graph);
/// The steps before this chunk, given that state, which it advances.
Dim count_steps(Fragment& fragment, Value*& state);

}  // namespace unbent::stream
