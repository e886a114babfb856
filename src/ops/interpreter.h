#pragma once

#include "base/run_control.h"
#include "ir/graph.h"

namespace unbent::ops {

/// A run, just after a node: its operands and outputs are still there to be read.
struct Moment {
  const Node& node;
  FunctionRef<Datum(const Value*)> value;
  FunctionRef<int64_t(const Dim&)> size;
};

using Observer = std::function<void(const Moment&)>;

/// The reference path: runs a graph node by node with `Op::evaluate`. The inputs must agree with the
/// facts of the root's parameters. Outputs are dense and share memory with nothing else.
///
/// With the verifier enabled, each value is checked against its facts.
std::vector<Datum> interpret(const Graph& graph, std::span<const Datum> inputs, RunControl& control,
                             const Observer& observer = {});

}  // namespace unbent::ops
