#pragma once

#include "onnx/model.h"

namespace unbent::onnx {

/// Declares each output that a ZipMap makes as the matrix that stands for it, with its labels.
void declare_zip_maps(Model& model);

}  // namespace unbent::onnx
