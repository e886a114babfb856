#pragma once

#include "compile/compiler.h"
#include "ops/interpreter.h"

namespace unbent::bisecting {

/// One node of a graph as a program of its own, with the kernel that it gets in the whole.
class NodeRunner {
 public:
  static bool can_run(const Node& node);

  NodeRunner(const Graph& graph, const Node& node, const Compiler& compiler);

  /// The node's outputs for the operands and sizes that it has at this moment.
  std::vector<Datum> run(const ops::Moment& moment, RunControl& control) const;

 private:
  Values operands_;
  Dims symbols_;
  std::shared_ptr<const Executable> executable_;
};

}  // namespace unbent::bisecting
