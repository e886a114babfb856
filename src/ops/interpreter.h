#pragma once

#include "base/run_control.h"
#include "ir/graph.h"

namespace unbent::ops {

/// The reference path: runs a graph node by node with `Op::evaluate`. The inputs must agree with the
/// facts of the root's parameters. Outputs are dense and share memory with nothing else.
///
/// With the verifier enabled, each value is checked against its facts.
std::vector<Datum> interpret(const Graph& graph, std::span<const Datum> inputs, RunControl& control);

}  // namespace unbent::ops
