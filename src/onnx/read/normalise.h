#pragma once

#include "onnx/model.h"

namespace unbent::onnx {

/// Sorts the nodes of each graph, drops Identity nodes and what no output needs, sets the static
/// nodes aside and finds captures. Throws Error for a cycle and for what no importer would read, and lists
/// every unsupported operator.
void normalise(Model& model);

/// A normalised model with only the outputs at these positions, and the nodes that they need. It keeps every
/// input, and shares the weights.
Model with_only_outputs(const Model& model, std::span<const size_t> positions);

}  // namespace unbent::onnx
