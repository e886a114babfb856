#pragma once

#include "onnx/model.h"

namespace unbent::onnx {

/// Both take an ONNX file or an engine file, and throw Error, with the cause, for a malformed model or one
/// with unsupported operators. The caller must ask `Model::engine.expect_intact()` before it runs anything.
Model read_model_file(const std::string& path, const SessionOptions& options = {});
Model read_model_bytes(SharedBytes bytes, const SessionOptions& options = {});

}  // namespace unbent::onnx
