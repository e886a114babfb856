#pragma once

#include <set>

#include "passes/padding/gate.h"
#include "passes/padding/rows.h"
#include "passes/variance.h"

namespace unbent::passes::padding {

/// The nodes that can work on packed rows, from the first norm or product that leads to a masked attention,
/// and the nodes that take their results. Whatever is none of these, and uses none, is *early*.
struct Trunk {
  /// An attention over its rows.
  struct Attends {
    int batch_axis;
    bool packs_queries;
  };
  /// It copies some rows of its first input, as early values say.
  struct Picks {};
  /// A product that sums over the positions, with this input as their early weights.
  struct Weighs {
    size_t weights;
  };
  /// It uses only what has left the trunk.
  struct Follows {};
  using Role = std::variant<RowWise, Attends, Gate, Picks, Weighs, Follows>;

  RowSpace space;
  /// The nodes that are not early, in order, and their outputs.
  std::vector<std::pair<Node*, Role>> nodes;
  std::set<const Value*> values;
  /// Those of the values that can be packed.
  Layouts layouts;

  /// If not empty: why every row is needed.
  std::string obstacle;
};

/// Around a masked attention in the root region. Nothing unless a norm or a product makes its keys row by
/// row.
std::optional<Trunk> find_trunk(const Graph& graph, const Node& attention, const Variance& variance);

}  // namespace unbent::passes::padding
