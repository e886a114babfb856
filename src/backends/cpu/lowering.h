#pragma once

#include <unbent/session.h>
#include "backends/common/lowered.h"
#include "backends/common/weight_cache.h"

namespace unbent::cpu {

class Tuner;

/// What a lowering may use. Its kernel must keep nothing of the graph, which is then dropped.
struct Lowering {
  ScalarSource& sizes;
  WeightCache& weights;
  /// For packing.
  ThreadPool& pool;
  const SessionOptions& options;
  /// Null unless the session tunes or has a timing cache.
  std::shared_ptr<Tuner> tuner;
};

/// Chooses the kernel for a node, or gives nothing (for a dtype without one, say) to have the op's
/// plain definition run. To add one, declare it in lowerings.h and list it in lowerings.cc.
///
/// Kernels take every size from the Call's views, not from the node's facts: a row-wise node may be
/// run on tiles of its rows, from several threads at once, with views shaped [1, ..., rows, width].
/// Any operand may be empty, and no node that is lowered has a string or a sequence among them.
using Lower = std::optional<Lowered> (*)(const Node& node, Lowering& with);

}  // namespace unbent::cpu
