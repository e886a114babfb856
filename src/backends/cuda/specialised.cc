#include "backends/cuda/specialised.h"

#include <fmt/ranges.h>

#include <map>
#include <mutex>

#include "base/check.h"

namespace unbent::cuda {
namespace {

/// Like the GPU, a kernel lasts as long as the process.
const Function& compiled(const Gpu& gpu, const Entry& entry) {
  static std::mutex mutex;
  static auto& functions = *new std::map<std::pair<int, std::string>, std::shared_ptr<const Function>>();
  const std::scoped_lock lock(mutex);
  std::shared_ptr<const Function>& place = functions[{gpu.index(), entry.body}];
  if (!place) {
    const auto module = std::make_shared<Module>(gpu);
    std::shared_ptr<const Function> function = module->add(entry);
    module->load();
    place = std::move(function);
  }
  return *place;
}

/// Those that one stream has used, which it finds with no lock and no text.
struct UsedKernels {
  explicit UsedKernels(const Stream& /*stream*/) {}

  std::map<std::pair<Digest, std::string_view>, const Function*> functions;
};

}  // namespace

const Function& specialise(const Stream& stream, const KernelTemplate& kernel, std::span<const i32> form,
                           const BlockShape& block) {
  const Function*& used =
      stream.attached<UsedKernels>().functions[{digest_of(form.data(), form.size_bytes()), kernel.name}];
  if (used == nullptr) {
    UNBENT_CHECK(block.shared_bytes <= kMostSharedBytes);
    used = &compiled(stream.gpu(),
                     {std::string(kernel.header), std::string(kernel.arguments),
                      fmt::format("{}<{}{{{}}}>(arguments)", kernel.name, kernel.form, fmt::join(form, ", ")),
                      block.threads, static_cast<size_t>(block.shared_bytes), block.resident});
  }
  return *used;
}

i32 known(const Dim& size) {
  constexpr int64_t kLargest = 1 << 24;
  return size.is_constant() && size.value() <= kLargest ? static_cast<i32>(size.value()) : 0;
}

Element element_of(DType dtype) {
  using enum DType;
  UNBENT_CHECK(dtype == F32 || dtype == F16 || dtype == U8 || dtype == I8 || dtype == I32);
  return dtype == F32   ? kFloat
         : dtype == F16 ? kHalf
         : dtype == U8  ? kByte
         : dtype == I8  ? kSignedByte
                        : kInt;
}

}  // namespace unbent::cuda
