#pragma once

#include <map>
#include <optional>

#include "base/mapped_file.h"

namespace unbent::onnx {

/// Bytes and what keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

SharedBytes share(std::string bytes);

/// Opens a model's file and those of its external data. Small ones are read, large ones mapped.
class ModelFiles {
 public:
  /// External data is found beside this file, even if it is a symbolic link.
  SharedBytes open_model(const std::string& path);
  /// Throws Error if `location` leaves the model's folder, or if the model came from no file.
  const SharedBytes& open_external(std::string_view location);

  const std::vector<MappedFile>& mapped() const { return mapped_; }

 private:
  SharedBytes open(const std::string& path);

  std::optional<std::string> folder_;
  std::map<std::string, SharedBytes> external_;
  std::vector<MappedFile> mapped_;
};

/// What the bytes are, such as "a Git LFS pointer", if they begin like a file that users take for a model.
std::optional<std::string_view> recognise_mistaken_file(std::string_view bytes);

}  // namespace unbent::onnx
