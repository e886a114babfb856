#include "onnx/read/external_files.h"

#include <unbent/error.h>

#include <filesystem>

#include "base/platform/mapped_file.h"
#include "engine/file/engine_file.h"
#include "onnx/read/tensor_routes.h"
#include "onnx/read/wire.h"

namespace unbent::onnx {
namespace {

void collect_locations(std::string_view model, std::set<std::string>& locations) {
  for (std::vector<std::pair<MessageKind, std::string_view>> pending{{MessageKind::Model, model}};
       !pending.empty();) {
    const auto [kind, bytes] = pending.back();
    pending.pop_back();
    if (kind == MessageKind::Tensor) {
      for (const std::string_view entry : texts_in(bytes, TensorProto::kExternalData)) {
        if (text_in(entry, StringStringEntryProto::kKey) == "location")
          locations.emplace(text_in(entry, StringStringEntryProto::kValue));
      }
    }
    for (const TensorRoute& route : kTensorRoutes) {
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
