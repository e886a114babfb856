#pragma once

#include "onnx/model.h"

namespace unbent::onnx {

/// Both throw Error, with the cause, for a malformed model or one with unsupported operators.
Model read_model_file(const std::string& path);
Model read_model_bytes(std::string bytes);

}  // namespace unbent::onnx
