#include "backends/cuda/vendor.h"

#include <dlfcn.h>

#include "base/check.h"

namespace unbent::cuda {

void* find_function(Vendor vendor, const char* name) {
  static_assert(CUDA_VERSION / 1000 == 13);
  constexpr const char* kFiles[] = {"libcuda.so.1", "libnvrtc.so.13", "libcublasLt.so.13", "libcudnn.so.9"};
  const char* file = kFiles[static_cast<size_t>(vendor)];
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("{}", dlerror());
  void* function = dlsym(library, name);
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
