#include "onnx/plugins.h"

#include <dlfcn.h>
#include <unbent/plugin.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <span>

#include "base/check.h"
#include "onnx/import/operators/families.h"

namespace unbent::onnx {
namespace {

namespace fs = std::filesystem;

/// Absolute, so that the dynamic loader searches nowhere.
std::set<fs::path> libraries_at(const std::string& path) {
  try {
    const fs::path absolute = fs::absolute(path);
    if (!fs::is_directory(absolute)) return {absolute};
    std::set<fs::path> libraries;
    for (const fs::directory_entry& entry : fs::directory_iterator(absolute)) {
      if (entry.path().extension() == ".so") libraries.insert(entry.path());
    }
    if (libraries.empty()) fail("the folder '{}' holds no plugin (*.so)", path);
    return libraries;
  } catch (const fs::filesystem_error& error) {
    fail("cannot load the plugin '{}': {}", path, error.code().message());
  }
}

const unbent_plugin& open_plugin(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("{}", dlerror());
  const auto entry = reinterpret_cast<decltype(&unbent_plugin_entry)>(dlsym(library, "unbent_plugin_entry"));
  const unbent_plugin* plugin = entry != nullptr ? entry() : nullptr;
  if (plugin == nullptr)
    fail("it gives no unbent_plugin_entry; one made for another engine must be ported to <unbent/plugin.h>");
  if (plugin->api_version < 1 || plugin->api_version > UNBENT_API_VERSION) {
    fail("it needs version {} of the API, and this release has {}", plugin->api_version, UNBENT_API_VERSION);
  }
  return *plugin;
}

}  // namespace

Plugins::Plugins(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    for (const fs::path& library : libraries_at(path)) {
      try {
        load(library);
      } catch (const Error& error) {
        fail("cannot load the plugin '{}': {}", library.string(), error.what());
      }
    }
  }
}

void Plugins::load(const std::string& path) {
  const unbent_plugin& plugin = open_plugin(path);
  for (const unbent_operator& added : std::span(plugin.operators, plugin.operator_count)) {
    if (added.domain == nullptr || added.name == nullptr || added.prepare == nullptr ||
        added.run_cpu == nullptr) {
      fail("an operator lacks its domain, name, prepare or run_cpu");
    }
    if (*added.domain == '\0' && find_operator("", added.name, INT32_MAX) != nullptr)
      fail("'{}' is a standard operator", added.name);
    const unbent_operator* earlier = find(added.domain, added.name);
    if (earlier != nullptr && earlier != &added)
      fail("the operator '{}' of domain '{}' is defined twice", added.name, added.domain);
    operators_.push_back(&added);
  }
}

const unbent_operator* Plugins::find(std::string_view domain, std::string_view name) const {
  const auto found = std::ranges::find_if(
      operators_, [&](const unbent_operator* each) { return each->domain == domain && each->name == name; });
  return found != operators_.end() ? *found : nullptr;
}

}  // namespace unbent::onnx
