#pragma once

#include <string>
#include <vector>

struct unbent_operator;

namespace unbent::onnx {

class Context;

/// The custom operators that a user has named libraries for.
class Plugins {
 public:
  Plugins() = default;
  /// Each path is a shared library, or a folder whose *.so files all are. They are never unloaded.
  explicit Plugins(const std::vector<std::string>& paths);

  /// Null if no plugin has it.
  const unbent_operator* find(std::string_view domain, std::string_view name) const;

 private:
  void load(const std::string& path);

  std::vector<const unbent_operator*> operators_;
};

/// The importer of a node whose operator is in `Model::plugins`.
void import_custom(Context& c);

}  // namespace unbent::onnx
