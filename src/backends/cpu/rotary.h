#pragma once

#include "passes/rewriter.h"

namespace unbent::cpu {

/// A Rotary looks its angles up itself where nothing else wants them, and reads and writes float16 as it is
/// stored.
void join_rotaries(passes::Rewriter& rewriter);

}  // namespace unbent::cpu
