#pragma once

#include <cstdint>

// The numbers of the fields of onnx.proto that Unbent reads or writes, under their names there.

namespace unbent::onnx {

struct ModelProto {
  static constexpr uint32_t kIrVersion = 1, kProducerName = 2, kDomain = 4, kModelVersion = 5, kDocString = 6,
                            kGraph = 7, kOpsetImport = 8, kMetadataProps = 14, kTrainingInfo = 20,
                            kFunctions = 25;
};

struct GraphProto {
  static constexpr uint32_t kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12,
                            kValueInfo = 13, kSparseInitializer = 15;
};

struct NodeProto {
  static constexpr uint32_t kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDocString = 6,
                            kDomain = 7, kOverload = 8, kMetadataProps = 9;
};

struct AttributeProto {
  static constexpr uint32_t kName = 1, kF = 2, kI = 3, kS = 4, kT = 5, kG = 6, kFloats = 7, kInts = 8,
                            kStrings = 9, kTensors = 10, kGraphs = 11, kType = 20, kRefAttrName = 21,
                            kSparseTensor = 22, kSparseTensors = 23;
};

struct FunctionProto {
  static constexpr uint32_t kName = 1, kInput = 4, kOutput = 5, kNode = 7, kOpsetImport = 9, kDomain = 10,
                            kAttributeProto = 11, kValueInfo = 12, kOverload = 13;
};

struct TrainingInfoProto {
  static constexpr uint32_t kInitialization = 1, kAlgorithm = 2;
};

struct OperatorSetIdProto {
  static constexpr uint32_t kDomain = 1, kVersion = 2;
};

struct StringStringEntryProto {
  static constexpr uint32_t kKey = 1, kValue = 2;
};

struct TensorProto {
  static constexpr uint32_t kDims = 1, kDataType = 2, kFloatData = 4, kInt32Data = 5, kStringData = 6,
                            kInt64Data = 7, kName = 8, kRawData = 9, kDoubleData = 10, kUint64Data = 11,
                            kExternalData = 13, kDataLocation = 14;
};

struct SparseTensorProto {
  static constexpr uint32_t kValues = 1, kIndices = 2, kDims = 3;
};

struct ValueInfoProto {
  static constexpr uint32_t kName = 1, kType = 2;
};

struct TypeProto {
  static constexpr uint32_t kTensorType = 1, kSequenceType = 4, kMapType = 5, kOptionalType = 9;
};

/// TypeProto.Tensor
struct TensorTypeProto {
  static constexpr uint32_t kElemType = 1, kShape = 2;
};

/// TypeProto.Map
struct MapTypeProto {
  static constexpr uint32_t kKeyType = 1, kValueType = 2;
};

/// TypeProto.Sequence and TypeProto.Optional
struct WrapperTypeProto {
  static constexpr uint32_t kElemType = 1;
};

struct TensorShapeProto {
  static constexpr uint32_t kDim = 1;
};

/// TensorShapeProto.Dimension
struct DimensionProto {
  static constexpr uint32_t kDimValue = 1, kDimParam = 2;
};

/// The values of AttributeProto::kType.
struct AttributeType {
  static constexpr int kUndefined = 0, kFloat = 1, kInt = 2, kString = 3, kTensor = 4, kGraph = 5,
                       kFloats = 6, kInts = 7, kStrings = 8;
};

}  // namespace unbent::onnx
