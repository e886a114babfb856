#pragma once

#include "onnx/model.h"

namespace unbent::onnx {

/// Declares each input that is a map, and each output of a ZipMap, as the matrix that stands for it, with its
/// labels. Throws Error for a map that goes anywhere but into a DictVectorizer or a CastMap.
void declare_maps(Model& model);

}  // namespace unbent::onnx
