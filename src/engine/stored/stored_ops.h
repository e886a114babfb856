#pragma once

#include "engine/stored/archive.h"
#include "ir/op.h"

namespace unbent::ops {

/// An op is stored as its name and its fields. Throws Unstorable unless it is Storable (ir/storable.h).
void write_op(Encoder& out, const Op& op);

/// Its fields are unchecked until `infer` has seen them with these inputs.
OpPtr read_op(Decoder& in, const Values& inputs);

}  // namespace unbent::ops
