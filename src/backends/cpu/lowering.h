#pragma once

#include <unbent/session.h>

#include <typeindex>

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
/// plain definition run.
///
/// Kernels take every size from the Call's views, not from the node's facts: see TakesTiles. Any operand may
/// be empty, and no node that is lowered has a string or a sequence among them.
using Lower = std::optional<Lowered> (*)(const Node& node, Lowering& with);

/// Whether the lowering gives the node a kernel that a row chain (row_chain.h) can run on tiles of its rows:
/// from several threads at once, with views shaped [1, ..., rows, width]. An input that a window slides over
/// comes whole, with Call::first_row to say where the tile lies.
using TakesTiles = bool (*)(const Node& node);

/// The same for a slab chain (slab_chain.h), whose views have the node's ranks and any strides.
using TakesSlabs = bool (*)(const Node& node);

inline bool always(const Node& /*node*/) { return true; }

void add_lowering(std::type_index op, Lower lower, TakesTiles takes_tiles, TakesSlabs takes_slabs);

/// Lists a lowering for these ops, in the file that defines it:
///
///   const Lowers<ops::Pad> kPadLowering(lower_pad);
///
/// An op may have several, of which at most one takes any given node. Nothing refers to such a file, so this
/// layer is linked whole.
template <class... Ops>
struct Lowers {
  explicit Lowers(Lower lower, TakesTiles takes_tiles = nullptr, TakesSlabs takes_slabs = nullptr) {
    (add_lowering(typeid(Ops), lower, takes_tiles, takes_slabs), ...);
  }
};

/// The node's tuned kernel, or else its plain definition.
Lowered lower(const Node& node, Lowering& with);
bool takes_tiles(const Node& node);
bool takes_slabs(const Node& node);

}  // namespace unbent::cpu
