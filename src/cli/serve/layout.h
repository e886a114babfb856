#pragma once

#include <filesystem>

#include "cli/serve/config.h"

namespace unbent::cli {

/// Where the models lie: one file, or a folder of files and of Triton's folders, NAME/VERSION/model.onnx.
class Layout {
 public:
  struct Model {
    ModelConfig config;
    /// The files of the versions that the configuration asks for.
    std::map<int64_t, std::filesystem::path> versions;
    bool is_versioned = false;
  };

  /// If it `is_confined`, no link may lead out of the folder.
  Layout(std::filesystem::path root, bool is_confined);

  /// Of the models that are there now.
  std::vector<std::string> names() const;
  /// Reads the configuration and the labels. Throws Error if they are wrong, or there is no such model.
  Model find(const std::string& name) const;

 private:
  std::multimap<std::string, std::filesystem::path> list() const;
  void expect_inside(const std::filesystem::path& path) const;
  std::string read_text(const std::filesystem::path& path) const;
  Model read_folder(const std::filesystem::path& folder, const std::string& name) const;

  std::filesystem::path root_;
  bool is_confined_;
};

}  // namespace unbent::cli
