#include "compile/cuda_module.h"

#include <dlfcn.h>

#include <charconv>

namespace unbent {
namespace {

struct Loaded {
  const AcceleratorModule* module = nullptr;
  std::string failure;
};

/// The module lies beside this library, and is never unloaded.
Loaded load() {
  Dl_info self{};
  dladdr(reinterpret_cast<const void*>(&load), &self);
  std::string path = self.dli_fname != nullptr ? self.dli_fname : "";
  path = path.substr(0, path.rfind('/') + 1) + "libunbent_cuda.so";
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return {nullptr, dlerror()};
  const auto* module = static_cast<const AcceleratorModule*>(dlsym(library, "unbent_cuda_module"));
  if (module != nullptr && std::string_view(module->version) == UNBENT_VERSION) return {module};
  return {nullptr, fmt::format("{} is not of version {}", path, UNBENT_VERSION)};
}

const Loaded& loaded() {
  static const Loaded once = load();
  return once;
}

}  // namespace

int cuda_device_count() { return loaded().module != nullptr ? loaded().module->count_devices() : 0; }

int parse_device(std::string_view name) {
  if (name == "cpu") return kHost;
  if (name == "cuda") return 0;
  constexpr std::string_view kPrefix = "cuda:";
  if (int16_t index = -1; name.starts_with(kPrefix)) {
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), end, index).ptr == end && index >= 0) return index;
  }
  fail("expected the device cpu, cuda or cuda:N, found '{}'", name);
}

std::unique_ptr<Accelerator> open_accelerator(const SessionOptions& options) {
  if (options.device == kHost) return nullptr;
  if (options.reference) fail("the reference path runs on the CPU only");
  if (loaded().module == nullptr)
    fail("no GPU was found: Unbent's CUDA module cannot be loaded ({})", loaded().failure);
  return loaded().module->open(options);
}

}  // namespace unbent
