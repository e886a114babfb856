#pragma once

#include <unbent/session.h>

#include "ir/graph.h"

namespace unbent {

/// A region as the public API shows it.
std::vector<Inspection::Node> describe(const Graph& graph, const Region& region);

}  // namespace unbent
