#pragma once

#include "onnx/context.h"

// Each family's file defines the function that gives its table; families.cc lists them.

namespace unbent::onnx {

/// Null if the operator is not supported at this opset.
const Operator* find_operator(std::string_view domain, std::string_view name, int opset);

Operators optional_operators();

}  // namespace unbent::onnx
