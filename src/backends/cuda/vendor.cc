#include "backends/cuda/vendor.h"

#include <dlfcn.h>

#include <atomic>
#include <climits>
#include <filesystem>
#include <vector>

#include "base/check.h"

namespace unbent::cuda {
namespace {

namespace fs = std::filesystem;

struct Library {
  const char* file;
  /// How the names start of the files beside it that it opens by itself. NVRTC does not look there, and
  /// cuDNN ends the process if one is missing.
  std::vector<std::string_view> parts;
};

Library library_of(Vendor vendor) {
  static_assert(CUDA_VERSION / 1000 == 13);
  const Library libraries[] = {
      {"libcuda.so.1"},
      {"libnvrtc.so.13", {"libnvrtc-builtins.so.13"}},
      {"libcublasLt.so.13"},
      {"libcudnn.so.9",
       {"libcudnn_graph.so.9", "libcudnn_ops.so.9", "libcudnn_cnn.so.9", "libcudnn_heuristic.so.9",
        "libcudnn_engines_precompiled.so.9", "libcudnn_engines_runtime_compiled.so.9"}}};
  return libraries[static_cast<size_t>(vendor)];
}

void* open_file(const char* file) {
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("{}", dlerror());
  return library;
}

void open_with_parts(const Library& library) {
  char folder[PATH_MAX] = {};
  dlinfo(open_file(library.file), RTLD_DI_ORIGIN, folder);
  for (const std::string_view part : library.parts) {
    bool is_found = false;
    std::error_code unreadable;
    for (const fs::path& path : fs::directory_iterator(folder, unreadable)) {
      if (path.filename().native().starts_with(part)) is_found = open_file(path.c_str()) != nullptr;
    }
    if (!is_found) fail("{} is not beside {} in {}", part, library.file, folder);
  }
}

}  // namespace

void expect_libraries() {
  static std::atomic<bool> are_open = false;
  if (are_open) return;
  std::string causes;
  for (const Vendor vendor : {Vendor::Nvrtc, Vendor::Blas, Vendor::Dnn}) {
    try {
      open_with_parts(library_of(vendor));
    } catch (const Error& error) {
      causes += fmt::format("{}; ", error.what());
    }
  }
  if (!causes.empty())
    fail("expected NVRTC 13, cuBLASLt 13 and cuDNN 9: {}`pip install 'unbent[cuda]'` brings them", causes);
  are_open = true;
}

void* find_function(Vendor vendor, const char* name) {
  const char* file = library_of(vendor).file;
  void* function = dlsym(open_file(file), name);
  if (function == nullptr) fail("{} is too old: it has no {}", file, name);
  return function;
}

void check(CUresult status, const char* function) {
  if (status == CUDA_SUCCESS) return;
  const char* cause = nullptr;
  UNBENT_FUNCTION(Driver, cuGetErrorString)(status, &cause);
  fail("{} failed: {}", function, cause != nullptr ? cause : std::to_string(status));
}

}  // namespace unbent::cuda
