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
      {Model, 7, Graph},       {Model, 20, Training},   {Model, 25, Function},     {Training, 1, Graph},
      {Training, 2, Graph},    {Function, 7, Node},     {Function, 11, Attribute}, {Graph, 1, Node},
      {Graph, 5, Tensor},      {Graph, 15, Sparse},     {Node, 5, Attribute},      {Attribute, 5, Tensor},
      {Attribute, 6, Graph},   {Attribute, 10, Tensor}, {Attribute, 11, Graph},    {Attribute, 22, Sparse},
      {Attribute, 23, Sparse}, {Sparse, 1, Tensor},     {Sparse, 2, Tensor},       {Tensor, 13, Entry},
  });
}();

void collect_locations(std::string_view model, std::set<std::string>& locations) {
  for (std::vector<std::pair<Kind, std::string_view>> pending{{Kind::Model, model}}; !pending.empty();) {
    const auto [kind, bytes] = pending.back();
    pending.pop_back();
    if (kind == Kind::Entry && text_in(bytes, 1) == "location") locations.emplace(text_in(bytes, 2));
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
