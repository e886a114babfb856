#pragma once

#include "onnx/model.h"
#include "onnx/read/tensor_proto.h"

// Readers of the messages that describe one thing and refer to nothing else.

namespace unbent::onnx {

/// Leaves the dtype out if the type is missing or unsupported.
ValueInfo read_value_info(std::string_view bytes);

/// An AttributeProto, with its tensor or graph still serialised.
struct RawAttribute {
  enum class Holds : uint8_t { Content, Tensor, SparseTensor, Graph };

  Attribute attribute;
  Holds holds = Holds::Content;
  std::string_view message;
  /// In bytes, without `message`.
  size_t size = 0;
  /// The attribute of the enclosing function that it stands for, if any.
  std::string_view reference;
};

RawAttribute read_attribute(std::string_view bytes);

/// The value of a Constant node with this attribute.
TensorPtr constant_from(const Attribute& attribute);

}  // namespace unbent::onnx
