#pragma once

#include <array>

#include "onnx/fields.h"

namespace unbent::onnx {

enum class MessageKind : uint8_t { Model, Training, Function, Graph, Node, Attribute, Sparse, Tensor };

struct TensorRoute {
  MessageKind from;
  uint32_t field;
  MessageKind to;
};

/// Every field of onnx.proto that leads to a tensor.
inline constexpr auto kTensorRoutes = [] {
  using enum MessageKind;
  return std::to_array<TensorRoute>({
      {Model, ModelProto::kGraph, Graph},
      {Model, ModelProto::kTrainingInfo, Training},
      {Model, ModelProto::kFunctions, Function},
      {Training, TrainingInfoProto::kInitialization, Graph},
      {Training, TrainingInfoProto::kAlgorithm, Graph},
      {Function, FunctionProto::kNode, Node},
      {Function, FunctionProto::kAttributeProto, Attribute},
      {Graph, GraphProto::kNode, Node},
      {Graph, GraphProto::kInitializer, Tensor},
      {Graph, GraphProto::kSparseInitializer, Sparse},
      {Node, NodeProto::kAttribute, Attribute},
      {Attribute, AttributeProto::kT, Tensor},
      {Attribute, AttributeProto::kG, Graph},
      {Attribute, AttributeProto::kTensors, Tensor},
      {Attribute, AttributeProto::kGraphs, Graph},
      {Attribute, AttributeProto::kSparseTensor, Sparse},
      {Attribute, AttributeProto::kSparseTensors, Sparse},
      {Sparse, SparseTensorProto::kValues, Tensor},
      {Sparse, SparseTensorProto::kIndices, Tensor},
  });
}();

}  // namespace unbent::onnx
