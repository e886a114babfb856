#include "onnx/read/zip_maps.h"

#include "onnx/read/declarations.h"

namespace unbent::onnx {
namespace {

/// The importer refuses a node that has no such list.
void declare(const SourceNode& node, ValueInfo& output) {
  for (const std::string_view name : {"classlabels_int64s", "classlabels_strings"}) {
    const Attribute* attribute = node.find(name);
    const TensorPtr labels = attribute != nullptr ? constant_from(*attribute) : nullptr;
    if (!labels || labels->count() == 0) continue;
    output = {.name = output.name,
              .dtype = DType::F32,
              .shape = {{std::monostate(), labels->count()}},
              .labels = labels->clone()};
  }
}

}  // namespace

void declare_zip_maps(Model& model) {
  for (const std::vector<SourceNode>* nodes : {&model.graph.nodes, &model.static_nodes}) {
    for (const SourceNode& node : *nodes) {
      if (node.op_type != "ZipMap" || node.domain != "ai.onnx.ml" || node.outputs.empty()) continue;
      for (Port& output : model.graph.outputs) {
        if (output.id == node.outputs.front()) declare(node, output.declared);
      }
    }
  }
}

}  // namespace unbent::onnx
