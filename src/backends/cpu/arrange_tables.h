#pragma once

#include "passes/rewriter.h"

namespace unbent::cpu {

/// Stores the tables that attention and rotary kernels read again and again, position biases and
/// angles, in the order in which they are read.
void arrange_tables(passes::Rewriter& rewriter);

}  // namespace unbent::cpu
