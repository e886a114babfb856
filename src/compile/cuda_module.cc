#include "compile/cuda_module.h"

#include <dlfcn.h>
#include <unbent/device.h>

#include <charconv>

#include "base/shape.h"
#include "ops/strided.h"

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

const AcceleratorModule& cuda_module() {
  if (loaded().module == nullptr)
    fail("no GPU was found: Unbent's CUDA module cannot be loaded ({})", loaded().failure);
  return *loaded().module;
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
  return cuda_module().open(options);
}

void expect_cuda_device(int index) { cuda_module().expect_device(index); }

Tensor zeros_on(int device, DType dtype, Shape shape, uintptr_t stream) {
  if (device == kHost) return Tensor::zeros(dtype, std::move(shape));
  if (dtype == DType::String) fail("strings cannot lie on a GPU");
  return cuda_module().zeros_on(device, dtype, std::move(shape), stream);
}

void copy_tensor(const Tensor& from, const Tensor& to, uintptr_t stream) {
  if (from.dtype() != to.dtype() || from.shape() != to.shape()) {
    fail("expected {}{} to copy, found {}{}", to.dtype(), to_string(to.shape()), from.dtype(),
         to_string(from.shape()));
  }
  if (from.dtype() == DType::String) fail("strings cannot be copied into another tensor");
  if (from.count() == 0) return;
  if (!from.on_host() && !to.on_host() && from.device() != to.device())
    fail("expected a tensor on the host or on cuda:{}, found one on cuda:{}", to.device(), from.device());
  from.on_host() && to.on_host() ? ops::copy_into(to, from) : cuda_module().copy(from, to, stream);
}

void use_on_stream(const Tensor& tensor, uintptr_t stream) {
  if (!tensor.on_host()) cuda_module().use_on_stream(tensor, stream);
}

void wait_for_stream(int device, uintptr_t stream) { cuda_module().wait_for_stream(device, stream); }

}  // namespace unbent
