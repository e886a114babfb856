#pragma once

#include "backends/common/lowered.h"
#include "backends/common/weight_cache.h"
#include "runtime/program.h"

namespace unbent {

/// What differs between devices when a graph becomes a program.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::shared_ptr<const Device> device() const = 0;
  /// For every node but control flow and what `lower_builtin` takes.
  virtual Lowered lower(const Node& node, ScalarSource& sizes) = 0;
  /// For a Fresh output: an input of the graph that nothing else reads, and whose memory the kernel can be
  /// given for it. Both then are dense, or have the same strides.
  virtual const Value* grown_from(const Value* /*output*/) const { return nullptr; }
  /// The constant in memory that kernels can read.
  virtual Tensor resident(const Tensor& constant) = 0;
  /// What the programs of the session share.
  virtual WeightCache& weights() = 0;
};

/// Uses the graph up: each constant is freed once its last user is lowered.
Program emit_program(Graph& graph, Backend& backend);

/// The nodes that run alike on every device: views, sequences and appends to a loop's state.
std::optional<Lowered> lower_builtin(const Node& node, ScalarSource& sizes);

/// The op's own `evaluate`, on the host.
Lowered lower_plainly(const Node& node, ScalarSource& sizes);

}  // namespace unbent
