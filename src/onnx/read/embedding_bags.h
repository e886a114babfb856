#pragma once

#include "onnx/model.h"

namespace unbent::onnx {

/// An empty bag of PyTorch's EmbeddingBag gives 0, but its TorchScript exporter writes a plain ReduceMean
/// or ReduceMax in a Loop. If the node is such a Loop, with no Identity left in it, this gives the
/// reduction an importer that knows.
void mark_embedding_bag(SourceNode& node);

}  // namespace unbent::onnx
