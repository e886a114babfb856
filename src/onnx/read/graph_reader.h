#pragma once

#include "onnx/model.h"
#include "onnx/read/tensor_proto.h"

namespace unbent::onnx {

/// How deeply subgraphs and function calls may nest.
inline constexpr int kMaxNesting = 100;

/// Fills the model's graph and values from a ModelProto: resolves names, inlines functions, turns
/// Constant nodes into values and desugars control flow. Nodes stay in the file's order.
void read_graphs(std::string_view model_bytes, TensorReader& tensors, Model& model);

}  // namespace unbent::onnx
