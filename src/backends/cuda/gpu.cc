#include "backends/cuda/gpu.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "backends/cuda/stream.h"
#include "base/check.h"

namespace unbent::cuda {
namespace {

constexpr int kOldestArchitecture = 80;

/// The driver does not survive a fork, and its locks may have been held in one.
void expect_no_fork() {
  static const uint32_t first = process_generation();
  if (process_generation() != first)
    fail("this process was forked after its parent had used CUDA; start it with 'spawn' instead");
}

/// Throws Error if there is no driver, if it is too old, or if it finds no GPU.
int count_devices() {
  int version = 0;
  const auto get_version = UNBENT_FUNCTION(Driver, cuDriverGetVersion);
  expect_no_fork();
  check(get_version(&version), "cuDriverGetVersion");
  if (version / 1000 < CUDA_VERSION / 1000) {
    fail("expected a driver for CUDA 13 (release 580 or later), found one for CUDA {}.{}", version / 1000,
         version % 1000 / 10);
  }
  UNBENT_CALL(Driver, cuInit, 0);
  int count = 0;
  UNBENT_CALL(Driver, cuDeviceGetCount, &count);
  return count;
}

CUdevice device_at(int index) {
  CUdevice device = 0;
  UNBENT_CALL(Driver, cuDeviceGet, &device, index);
  return device;
}

std::string name_of(CUdevice device) {
  char name[256] = {};
  UNBENT_CALL(Driver, cuDeviceGetName, name, sizeof(name) - 1, device);
  return name;
}

int architecture_of(CUdevice device) {
  int major = 0;
  int minor = 0;
  UNBENT_CALL(Driver, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  UNBENT_CALL(Driver, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return 10 * major + minor;
}

}  // namespace

Gpu::Current::Current(const Gpu& gpu) {
  expect_no_fork();
  UNBENT_CALL(Driver, cuCtxPushCurrent, gpu.context_);
}

Gpu::Current::~Current() {
  CUcontext popped = nullptr;
  UNBENT_FUNCTION(Driver, cuCtxPopCurrent)(&popped);
}

int Gpu::count() {
  try {
    const int count = count_devices();
    for (int index = 0; index < count; ++index) {
      if (architecture_of(device_at(index)) < kOldestArchitecture) continue;
      expect_libraries();
      return count;
    }
    return 0;
  } catch (const Error&) {
    return 0;
  }
}

void Gpu::expect_usable(int index) {
  int count = 0;
  try {
    count = count_devices();
  } catch (const Error& error) {
    fail("no GPU was found: {}", error.what());
  }
  if (index < 0 || index >= count) fail("no GPU was found at cuda:{}; this machine has {}", index, count);
  const CUdevice device = device_at(index);
  if (const int found = architecture_of(device); found < kOldestArchitecture)
    fail("expected a GPU of sm_{} or later, found {} of sm_{}", kOldestArchitecture, name_of(device), found);
  expect_libraries();
}

const Gpu& Gpu::open(int index) {
  static WorkMutex opening;
  // Never destroyed: the driver may shut down before static objects do.
  static auto& opened = *new std::map<int, const Gpu*>();
  const std::scoped_lock lock(opening);
  if (const BriefLock brief; opened.contains(index)) {
    expect_no_fork();
    return *opened[index];
  }
  expect_usable(index);
  const Gpu* gpu = new Gpu(index);
  const BriefLock brief;
  return *(opened[index] = gpu);
}

Gpu::Gpu(int index)
    : index_(index), name_(name_of(device_at(index))), architecture_(architecture_of(device_at(index))) {
  UNBENT_CALL(Driver, cuDevicePrimaryCtxRetain, &context_, device_at(index));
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
    loans_.release();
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
  with_stream(0, [&](const Stream& stream) { stream.copy(from, to); });
}

std::shared_ptr<const Queue> Gpu::open_queue() const { return std::make_shared<Stream>(*this); }

Owned<CUevent> Gpu::new_event(unsigned flags) const {
  const Current current(*this);
  CUevent event = nullptr;
  UNBENT_CALL(Driver, cuEventCreate, &event, flags);
  return own(event, UNBENT_FUNCTION(Driver, cuEventDestroy));
}

void Gpu::with_stream(uintptr_t stream, FunctionRef<void(const Stream&)> work) const {
  std::shared_ptr<const Stream> own;
  if (const BriefLock lock; !idle_streams_.empty()) {
    own = std::move(idle_streams_.back());
    idle_streams_.pop_back();
  }
  if (!own) own = std::make_shared<Stream>(*this);
  own->begin_run(stream, true);
  work(*own);
  own->end_run();
  const BriefLock lock;
  idle_streams_.push_back(std::move(own));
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
