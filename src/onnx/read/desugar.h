#pragma once

#include "onnx/model.h"

namespace unbent::onnx {

/// Appends the node to `nodes`, or what it stands for if it is a Scan, a SequenceMap or a search. Checks the
/// form of control flow, and gives it that which `Control` describes.
void desugar(Model& model, SourceNode node, std::vector<SourceNode>& nodes);

}  // namespace unbent::onnx
