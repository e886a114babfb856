#pragma once

#include "onnx/model.h"

namespace unbent::onnx {

/// Whether it is one of ONNX Runtime's operators that hold a decoder and generate text with it.
bool is_search(const SourceNode& node);

/// Adds the nodes that it stands for: its encoder or first decoder, and a Loop around its decoder.
void expand_search(Model& model, SourceNode& node, std::vector<SourceNode>& nodes);

}  // namespace unbent::onnx
