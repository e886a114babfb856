#pragma once

#include <unbent/session.h>

#include "onnx/fields.h"

// Writing protobuf messages. Fields that are joined make a message.

namespace unbent::onnx {

/// Text, or a message. Throws Error past protobuf's limit of 2 GiB.
std::string field(uint32_t number, std::string_view bytes);
std::string integer_field(uint32_t number, int64_t value);
std::string real_field(uint32_t number, float value);

/// A TensorProto.
std::string write_tensor(std::string_view name, const Tensor& tensor);

/// A ValueInfoProto, with no type if the dtype is unknown.
std::string write_value_info(const ValueInfo& value);

}  // namespace unbent::onnx
