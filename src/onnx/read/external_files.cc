#include "onnx/read/external_files.h"

#include <unbent/error.h>

#include <array>
#include <filesystem>

#include "base/platform/mapped_file.h"
#include "engine/file/engine_file.h"
#include "onnx/read/wire.h"

namespace unbent::onnx {
namespace {

enum class Kind : uint8_t { Model, Training, Function, Graph, Node, Attribute, Sparse, Tensor, Entry };

struct Route {
  Kind from;
  uint32_t field;
  Kind to;
};

/// Every field of onnx.proto that leads to a tensor's external data.
constexpr auto kRoutes = [] {
  using enum Kind;
  return std::to_array<Route>({
      {Model, ModelProto::kGraph, Graph},
      {Model, ModelProto::kTrainingInfo, Training},
      {Model, ModelProto::kFunctions, Function},
      {Training, TrainingInfoProto::kInitialization, Graph},
      {Training, TrainingInfoProto::kAlgorithm, Graph},
      {Function, FunctionProto::kNode, Node},
      {Function, FunctionProto::kAttributeProto, Attribute},
      {Graph, GraphProto::kNode, Node},
      {Graph, GraphProto::kInitializer, Tensor},
      {Graph, GraphProto::kSparseInitializer, Sparse},
      {Node, NodeProto::kAttribute, Attribute},
      {Attribute, AttributeProto::kT, Tensor},
      {Attribute, AttributeProto::kG, Graph},
      {Attribute, AttributeProto::kTensors, Tensor},
      {Attribute, AttributeProto::kGraphs, Graph},
      {Attribute, AttributeProto::kSparseTensor, Sparse},
      {Attribute, AttributeProto::kSparseTensors, Sparse},
      {Sparse, SparseTensorProto::kValues, Tensor},
      {Sparse, SparseTensorProto::kIndices, Tensor},
      {Tensor, TensorProto::kExternalData, Entry},
  });
}();

void collect_locations(std::string_view model, std::set<std::string>& locations) {
  for (std::vector<std::pair<Kind, std::string_view>> pending{{Kind::Model, model}}; !pending.empty();) {
    const auto [kind, bytes] = pending.back();
    pending.pop_back();
    if (kind == Kind::Entry && text_in(bytes, StringStringEntryProto::kKey) == "location")
      locations.emplace(text_in(bytes, StringStringEntryProto::kValue));
    for (const Route& route : kRoutes) {
      if (route.from != kind) continue;
      for (const std::string_view inner : texts_in(bytes, route.field)) pending.emplace_back(route.to, inner);
    }
  }
}

}  // namespace

std::set<std::string> external_files_of(const std::string& model_path) {
  std::set<std::string> locations;
  try {
    const MappedFile file(model_path);
    if (!is_engine_file(file.bytes())) collect_locations(file.bytes(), locations);
  } catch (const Error&) {                 // NOLINT(bugprone-empty-catch): see the header
  } catch (const protozero::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  std::set<std::string> paths;
  const std::filesystem::path folder = std::filesystem::path(model_path).parent_path();
  for (const std::string& location : locations)
    paths.insert(folder / std::filesystem::path(location).lexically_normal());
  return paths;
}

}  // namespace unbent::onnx
