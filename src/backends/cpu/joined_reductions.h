#pragma once

#include "passes/rewriter.h"

namespace unbent::cpu {

/// Spares the large result of a Map that is only reduced, as for a weighted sum or a distance, and reads a
/// tensor once for several reductions, as for a dynamic quantiser's least and largest.
void join_reductions(passes::Rewriter& rewriter);

}  // namespace unbent::cpu
