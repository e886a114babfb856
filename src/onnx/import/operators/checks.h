#pragma once

#include "onnx/import/context.h"

// ONNX has no assertion, so `from_torch` writes one as a Gather from a vector of int64, whose one index is 0
// or else far out of range. That fails in any engine.
//
// The node is named "unbent.check NUMBER: MESSAGE", as some engines refuse an attribute that they do not
// know. The vector starts with 0 and a mark, by which a check is still known if a tool has renamed it. Its
// other elements fill the message in: "{}" takes one, and "{...}" takes a count and then that many. "{{" is a
// "{".

namespace unbent::onnx {

/// Of a Gather.
bool is_check(const Context& c);
void import_check(Context& c);

}  // namespace unbent::onnx
