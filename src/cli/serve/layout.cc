#include "cli/serve/layout.h"

#include <algorithm>
#include <charconv>

#include "base/check.h"
#include "base/platform/mapped_file.h"
#include "cli/feed.h"
#include "io/external_data.h"

namespace unbent::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.pbtxt";

bool is_folder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

/// A broken link is there too, so that it is reported.
bool is_there(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

/// Nothing for a folder that cannot be read, such as lost+found.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  return {fs::directory_iterator(folder, error), {}};
}

/// As in Triton, a name that starts with 0 is no version.
std::map<int64_t, fs::path> version_folders(const fs::path& model) {
  std::map<int64_t, fs::path> folders;
  for (const fs::path& entry : entries_of(model)) {
    const std::string name = entry.filename();
    int64_t version = 0;
    std::from_chars(name.data(), name.data() + name.size(), version);
    if (version > 0 && std::to_string(version) == name && is_folder(entry)) folders[version] = entry;
  }
  return folders;
}

bool is_model_folder(const fs::path& folder) {
  const auto holds_model = [](const auto& version) {
    return std::ranges::count(entries_of(version.second), "model", &fs::path::stem) > 0;
  };
  return !folder.filename().string().starts_with('.') &&
         (is_there(folder / kConfig) || std::ranges::any_of(version_folders(folder), holds_model));
}

void apply_policy(const ModelConfig::VersionPolicy& policy, std::map<int64_t, fs::path>& versions) {
  if (versions.empty()) fail("expected a folder for a version, such as 1/model.onnx, and found none");
  for (const int64_t version : policy.specific) {
    if (!versions.contains(version)) fail("version_policy names version {}, which has no folder", version);
  }
  std::erase_if(versions, [&](const auto& version) {
    return !policy.specific.empty() && std::ranges::count(policy.specific, version.first) == 0;
  });
  while (policy.latest > 0 && std::ssize(versions) > policy.latest) versions.erase(versions.begin());
}

fs::path model_file(const fs::path& version, const ModelConfig& config) {
  std::vector<std::string> names = {"model.onnx", "model.unbent", "model.plan"};
  if (config.backend == "tensorrt") std::ranges::reverse(names);
  if (!config.default_model_filename.empty()) names = {config.default_model_filename};
  for (const std::string& name : names) {
    // A model with external data may be a folder of that name.
    if (is_there(version / name))
      return is_folder(version / name) ? version / name / "model.onnx" : version / name;
  }
  fail("version {} has no {}", version.filename().string(), names.front());
}

}  // namespace

Layout::Layout(fs::path root, bool is_confined) : root_(std::move(root)), is_confined_(is_confined) {
  if (is_confined && !is_folder(root_))
    fail("loading and unloading need a folder, and '{}' is none", root_.string());
}

std::multimap<std::string, fs::path> Layout::list() const {
  if (!is_confined_ && !is_folder(root_)) return {{root_.stem(), root_}};
  std::multimap<std::string, fs::path> found;
  for (const fs::path& entry : std::vector<fs::path>(fs::directory_iterator(root_), {})) {
    if (is_folder(entry)) {
      if (is_model_folder(entry)) found.emplace(entry.filename(), entry);
    } else if (entry.extension() == ".onnx" || entry.extension() == ".unbent") {
      found.emplace(entry.stem(), entry);
    }
  }
  return found;
}

std::vector<std::string> Layout::names() const {
  std::vector<std::string> names;
  for (const auto& [name, path] : list()) {
    if (names.empty() || names.back() != name) names.push_back(name);
  }
  return names;
}

void Layout::expect_inside(const fs::path& path) const {
  if (!is_confined_) return;
  std::error_code error;
  const fs::path inside = fs::weakly_canonical(path, error).lexically_relative(fs::canonical(root_));
  if (error || inside.empty() || *inside.begin() == "..")
    fail("'{}' leads out of the repository", path.lexically_relative(root_).string());
}

std::string Layout::read_text(const fs::path& path) const {
  expect_inside(path);
  return std::string(MappedFile(path).bytes());
}

Layout::Model Layout::read_folder(const fs::path& folder, const std::string& name) const {
  Model model{.versions = version_folders(folder), .is_versioned = true};
  try {
    if (is_there(folder / kConfig)) model.config = parse_config(read_text(folder / kConfig), name);
  } catch (const Error& error) {
    fail("{}: {}", kConfig, error.what());
  }
  for (ModelConfig::Port& output : model.config.outputs) {
    if (!output.label_filename.empty())
      output.labels = split(read_text(folder / output.label_filename), '\n');
    for (std::string& label : output.labels) {
      if (label.ends_with('\r')) label.pop_back();
    }
  }
  apply_policy(model.config.version_policy, model.versions);
  for (auto& [version, path] : model.versions) {
    expect_inside(path);
    path = model_file(path, model.config);
  }
  return model;
}

Layout::Model Layout::find(const std::string& name) const {
  // The name is only ever looked up, and never made into a path.
  const std::multimap<std::string, fs::path> found = list();
  if (!found.contains(name)) fail("the repository has no such model");
  if (found.count(name) > 1) fail("two files or folders have this name");
  const fs::path& place = found.find(name)->second;
  expect_inside(place);
  Model model = is_folder(place) ? read_folder(place, name) : Model{.versions = {{1, place}}};
  for (const auto& [version, file] : model.versions) {
    expect_inside(file);
    if (!is_confined_) continue;
    for (const std::string& data : files::external_data_of(file)) expect_inside(data);
  }
  return model;
}

}  // namespace unbent::cli
