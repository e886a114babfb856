#pragma once

#include "onnx/import/context.h"

// ONNX has no assertion, so `from_torch` writes one as a Gather from a vector, whose index is 0 or else far
// out of range. That fails in any engine. The node is named "unbent.check NUMBER: MESSAGE", as some engines
// refuse an attribute that they do not know. The vector's other elements fill the message in: "{}" takes one,
// and
// "{...}" takes a count and then that many.

namespace unbent::onnx {

bool is_check(const SourceNode& gather);
void import_check(Context& c);

}  // namespace unbent::onnx
