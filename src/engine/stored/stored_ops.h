#pragma once

#include "engine/stored/archive.h"
#include "ir/op.h"

namespace unbent::ops {

/// Takes any op that has no regions, and throws Unstorable for one that holds code or state.
void write_op(Encoder& out, const Op& op);

/// Checks of the op and its inputs what `infer` takes for granted.
OpPtr read_op(Decoder& in, const Values& inputs);

}  // namespace unbent::ops
