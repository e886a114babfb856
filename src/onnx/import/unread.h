#pragma once

#include "onnx/import/context.h"
#include "onnx/model.h"

namespace unbent::onnx {

/// Throws Error for an input or an attribute of the node that its importer does not read, unless it is
/// known to change no answer. It looks at the node alone, so it can be called long before the importer.
void refuse_unread(const Model& model, const SourceNode& node, const Reads& reads);

}  // namespace unbent::onnx
