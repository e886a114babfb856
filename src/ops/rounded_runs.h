#pragma once

#include "ir/builder.h"

namespace unbent::ops {

/// What `WeightOnly::rounds_input` makes of x. It is defined in weight_format.cc.
Value* rounded_in_runs(Builder& b, Value* x);

}  // namespace unbent::ops
