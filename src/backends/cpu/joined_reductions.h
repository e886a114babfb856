#pragma once

#include "passes/rewriter.h"

namespace unbent::cpu {

/// Has a large tensor read only once by a Map and the reduction of its result, as for a sum of squares, or by
/// several reductions, as for a dynamic quantiser's least and largest.
void join_reductions(passes::Rewriter& rewriter);

}  // namespace unbent::cpu
