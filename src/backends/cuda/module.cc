#include "backends/cuda/module.h"

#include "backends/cuda/gpu.h"
#include "base/check.h"
#include "base/digest.h"

namespace unbent::cuda {

std::shared_ptr<const Function> Module::add(const Entry& entry) {
  const Digest digest = digest_of(entry.type + entry.body);
  const std::string name =
      fmt::format("{}_{:016x}", entry.body.substr(0, entry.body.find_first_of("<(")), digest.low);
  const auto [place, added] = functions_.emplace(name, Function{nullptr, static_cast<unsigned>(entry.threads),
                                                                static_cast<unsigned>(entry.shared_bytes)});
  if (added) {
    source_ += fmt::format(
        "#include \"kernels/cuda/{}.cuh\"\nnamespace unbent::cuda {{\nUNBENT_KERNEL({}, {}, {}, {}) {{ {}; "
        "}}\n}}\n\n",
        entry.header, name, entry.threads, entry.resident, entry.type, entry.body);
  }
  return {shared_from_this(), &place->second};
}

void Module::load() {
  if (functions_.empty()) return;
  const std::string image = compile(source_, gpu_.architecture());
  const Gpu::Current current(gpu_);
  CUmodule module = nullptr;
  UNBENT_CALL(Driver, cuModuleLoadData, &module, image.data());
  handle_ = gpu_.own(module, UNBENT_FUNCTION(Driver, cuModuleUnload));
  for (auto& [name, function] : functions_) {
    UNBENT_CALL(Driver, cuModuleGetFunction, &function.handle, module, name.c_str());
    // Without this a block gets 48 KB at most.
    UNBENT_CALL(Driver, cuFuncSetAttribute, function.handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                static_cast<int>(function.shared_bytes));
  }
}

}  // namespace unbent::cuda
