#include "backends/cuda/gpu.h"

#include <algorithm>
#include <map>

#include "backends/cuda/stream.h"
#include "base/check.h"

namespace unbent::cuda {
namespace {

constexpr int kOldestArchitecture = 80;

/// Throws Error if there is no driver, or if it finds no GPU.
int count_devices() {
  UNBENT_CALL(Driver, cuInit, 0);
  int count = 0;
  UNBENT_CALL(Driver, cuDeviceGetCount, &count);
  return count;
}

}  // namespace

Gpu::Current::Current(const Gpu& gpu) { UNBENT_CALL(Driver, cuCtxPushCurrent, gpu.context_); }

Gpu::Current::~Current() {
  CUcontext popped = nullptr;
  UNBENT_FUNCTION(Driver, cuCtxPopCurrent)(&popped);
}

int Gpu::count() {
  try {
    return count_devices();
  } catch (const Error&) {
    return 0;
  }
}

const Gpu& Gpu::open(int index) {
  int count = 0;
  try {
    count = count_devices();
  } catch (const Error& error) {
    fail("no GPU was found: {}", error.what());
  }
  if (index < 0 || index >= count) fail("no GPU was found at cuda:{}; this machine has {}", index, count);
  static std::mutex mutex;
  // Never destroyed: the driver may shut down before static objects do.
  static auto& opened = *new std::map<int, const Gpu*>();
  const std::scoped_lock lock(mutex);
  const Gpu*& gpu = opened[index];
  if (gpu == nullptr) gpu = new Gpu(index);
  return *gpu;
}

Gpu::Gpu(int index) : index_(index) {
  CUdevice device = 0;
  UNBENT_CALL(Driver, cuDeviceGet, &device, index);
  char name[256] = {};
  UNBENT_CALL(Driver, cuDeviceGetName, name, sizeof(name) - 1, device);
  name_ = name;
  for (const auto digit :
       {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR}) {
    int value = 0;
    UNBENT_CALL(Driver, cuDeviceGetAttribute, &value, digit, device);
    architecture_ = 10 * architecture_ + value;
  }
  if (architecture_ < kOldestArchitecture)
    fail("expected a GPU of sm_{} or later, found {} of sm_{}", kOldestArchitecture, name_, architecture_);
  UNBENT_CALL(Driver, cuDevicePrimaryCtxRetain, &context_, device);
}

void Gpu::quietly(FunctionRef<void()> cleanup) const noexcept {
  try {
    const Current current(*this);
    cleanup();
  } catch (const Error&) {
    return;
  }
}

std::shared_ptr<std::byte> Gpu::allocate(size_t bytes) const {
  const Current current(*this);
  CUdeviceptr address = 0;
  const auto attempt = [&] {
    return UNBENT_FUNCTION(Driver, cuMemAlloc)(&address, std::max<size_t>(bytes, 1));
  };
  CUresult status = attempt();
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    const std::scoped_lock lock(spare_mutex_);
    spares_.clear();
    status = attempt();
  }
  if (status == CUDA_ERROR_OUT_OF_MEMORY)
    fail("out of memory: cuda:{} cannot give {} more bytes", index_, bytes);
  check(status, "cuMemAlloc");
  return own(
      pointer_from<std::byte*>(address),
      +[](std::byte* data) { return UNBENT_FUNCTION(Driver, cuMemFree)(address_of(data)); });
}

void Gpu::copy(const View& from, const View& to) const {
  const Stream stream(*this);
  stream.copy(from, to);
  stream.wait();
}

std::shared_ptr<const Queue> Gpu::open_queue() const { return std::make_shared<Stream>(*this); }

std::shared_ptr<std::byte> Gpu::lend(size_t bytes, uintptr_t stream) const {
  constexpr size_t kMostSpares = 32;
  std::list<Spare> loan;
  {
    const std::scoped_lock lock(spare_mutex_);
    const auto fits = [&](const Spare& spare) { return spare.bytes == bytes && spare.stream == stream; };
    if (const auto found = std::ranges::find_if(spares_, fits); found != spares_.end())
      loan.splice(loan.end(), spares_, found);
  }
  if (loan.empty()) loan.push_back({allocate(bytes), bytes, stream});
  std::byte* data = loan.front().memory.get();
  // Freeing waits for the whole device, so it is safe too, but slow.
  return {data, [this, loan = std::move(loan)](std::byte*) mutable {
            const std::scoped_lock lock(spare_mutex_);
            spares_.splice(spares_.begin(), loan);
            if (spares_.size() > kMostSpares) spares_.pop_back();
          }};
}

Tensor Gpu::upload(const Tensor& tensor) const {
  const Tensor dense = tensor.is_dense() ? tensor : tensor.dense();
  const std::shared_ptr<std::byte> memory = allocate(dense.bytes());
  if (dense.count() > 0) {
    const Current current(*this);
    UNBENT_CALL(Driver, cuMemcpyHtoDAsync, address_of(memory.get()), dense.data(), dense.bytes(),
                CU_STREAM_PER_THREAD);
    UNBENT_CALL(Driver, cuStreamSynchronize, CU_STREAM_PER_THREAD);
  }
  return Tensor::view(dense.dtype(), dense.shape(), memory.get(), {}, memory).on_device(index_);
}

void Gpu::expect_here(const Tensor& tensor) const {
  if (tensor.count() == 0) return;
  const Current current(*this);
  int index = kHost;
  const CUresult status = UNBENT_FUNCTION(Driver, cuPointerGetAttribute)(
      &index, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address_of(tensor.data()));
  if (status != CUDA_SUCCESS || index != index_ || address_of(tensor.data()) % size_of(tensor.dtype()) != 0)
    fail("expected an aligned address on cuda:{}, found {:#x}", index_, address_of(tensor.data()));
}

const Function& Gpu::builtin(Builtin which) const {
  std::atomic<const Function*>& place = builtins_[static_cast<size_t>(which)];
  if (const Function* function = place.load(std::memory_order_acquire)) return *function;
  const std::scoped_lock lock(builtin_mutex_);
  if (place.load() == nullptr) {
    const auto module = std::make_shared<Module>(*this);
    std::shared_ptr<const Function> function = module->add(entry_of(which));
    module->load();
    place = loaded_.emplace_back(std::move(function)).get();
  }
  return *place;
}

}  // namespace unbent::cuda
