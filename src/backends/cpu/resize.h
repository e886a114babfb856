#pragma once

#include "passes/rewriter.h"

namespace unbent::cpu {

/// An image that is resampled along two adjacent axes, or gathered along them, takes one pass. So do the
/// casts from and to its bytes.
void join_resizes(passes::Rewriter& rewriter);

}  // namespace unbent::cpu
