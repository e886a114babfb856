#pragma once

#include <unbent/session.h>

#include <map>
#include <optional>

#include "base/platform/mapped_file.h"
#include "engine/file/settings.h"

namespace unbent::onnx {

/// Opens a model's file and those of its external data. Small ones are read, large ones mapped.
class ModelFiles {
 public:
  /// If it `defers_check`, the caller must ask `engine().expect_intact()` before it acts on the weights.
  explicit ModelFiles(bool defers_check = false, SuppliedWeights supplied = {})
      : defers_check_(defers_check), supplied_(std::move(supplied)) {}

  /// Gives the ModelProto of an ONNX file or an engine file. External data is found beside the
  /// former, even if it is a symbolic link, and inside the latter.
  SharedBytes open_model(const std::string& path);
  /// The same for the contents of a file. The message of any Error starts with `prefix`.
  SharedBytes adopt_model(SharedBytes file, const std::string& prefix = "");
  /// Throws Error if `location` leaves the model's folder, or if there is no folder.
  const SharedBytes& open_external(std::string_view location);

  const std::vector<MappedFile>& mapped() const { return mapped_; }
  const EngineSettings& engine() const { return engine_; }
  const SuppliedWeights& supplied() const { return supplied_; }

 private:
  SharedBytes open(const std::string& path);

  bool defers_check_;
  SuppliedWeights supplied_;
  std::optional<std::string> folder_;
  std::map<std::string, SharedBytes> external_;
  std::vector<MappedFile> mapped_;
  std::optional<SharedBytes> engine_weights_;
  EngineSettings engine_;
};

/// What the bytes are, such as "a Git LFS pointer", if they begin like a file that users take for a model.
std::optional<std::string_view> recognise_mistaken_file(std::string_view bytes);

}  // namespace unbent::onnx
