#pragma once

#include <unbent/session.h>

namespace unbent::files {

/// The files that a command or call will read and write, declared before it does any work. Files are
/// told apart as the system does it, so no spelling, symbolic link or hard link hides a clash.
///
/// A `role`, such as "the input", is for the error. An empty path declares nothing.
class FileUses {
 public:
  void reads(const char* role, const std::string& path);
  void writes(const char* role, const std::string& path);
  /// With its external data.
  void reads_model(const std::string& path);
  /// Reads the plugins, and writes the timing cache.
  void uses_options(const SessionOptions& options);
  /// An engine file may be built onto itself, as the new one holds all that the old one did.
  void builds_engine(const std::string& model_path, const std::string& engine_path);

  /// Throws Error, naming both uses, if a file that is written has any other use.
  void expect_no_clash() const;

 private:
  struct Use {
    const char* role;
    std::string path;
  };

  std::vector<std::string> models_;
  std::vector<Use> reads_;
  std::vector<Use> writes_;
};

}  // namespace unbent::files
