#include "io/file_uses.h"

#include <cstdlib>
#include <filesystem>

#include "base/check.h"
#include "base/platform/mapped_file.h"
#include "engine/file/engine_file.h"
#include "onnx/read/external_files.h"

namespace unbent::files {
namespace {

namespace fs = std::filesystem;

/// Where writing would create a file that does not exist yet; a link may lead there.
fs::path destination_of(const std::string& path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  fs::path place = fs::absolute(path, error);
  for (int link = 0; link < kMostLinks && fs::is_symlink(place, error); ++link)
    place = place.parent_path() / fs::read_symlink(place, error);
  const fs::path canonical = fs::weakly_canonical(place, error);
  return error ? place : canonical;
}

/// Devices and pipes hold nothing to lose, so /dev/null may take every output.
bool is_same_file(const std::string& first, const std::string& second) {
  std::error_code error;
  if (!fs::exists(first, error)) return destination_of(first) == destination_of(second);
  return fs::is_regular_file(first, error) && fs::equivalent(first, second, error);
}

bool exists(const std::string& path) {
  std::error_code error;
  return fs::exists(path, error);
}

}  // namespace

void FileUses::reads(const char* role, const std::string& path) {
  if (exists(path)) reads_.push_back({role, path});
}

void FileUses::writes(const char* role, const std::string& path) {
  if (!path.empty()) writes_.push_back({role, path});
}

void FileUses::reads_model(const std::string& path) {
  reads("the model", path);
  models_.push_back(path);
}

void FileUses::uses_options(const SessionOptions& options) {
  for (const std::string& path : options.plugins) {
    reads("the plugin", path);
    std::error_code not_a_folder;
    for (const fs::directory_entry& entry : fs::directory_iterator(path, not_a_folder)) {
      if (entry.path().extension() == ".so") reads("the plugin", entry.path());
    }
  }
  const char* variable = std::getenv("UNBENT_TIMING_CACHE");
  writes("the timing cache",
         options.timing_cache.empty() && variable != nullptr ? variable : options.timing_cache);
}

void FileUses::builds_engine(const std::string& model_path, const std::string& engine_path) {
  const bool rebuilds =
      is_same_file(model_path, engine_path) && is_engine_file(MappedFile(model_path).bytes());
  if (!rebuilds) reads_model(model_path);
  writes("the engine file", engine_path);
}

void FileUses::expect_no_clash() const {
  if (writes_.empty()) return;
  std::vector<Use> others = reads_;
  for (const std::string& model : models_) {
    for (const std::string& path : onnx::external_files_of(model))
      others.push_back({"the model's external data", path});
  }
  for (const Use& written : writes_) {
    for (const Use& other : others) {
      if (!is_same_file(written.path, other.path)) continue;
      fail("{} '{}' would overwrite {} '{}'; choose another path", written.role, written.path, other.role,
           other.path);
    }
    others.push_back(written);
  }
}

}  // namespace unbent::files
