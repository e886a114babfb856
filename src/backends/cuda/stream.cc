#include "backends/cuda/stream.h"

#include <algorithm>

#include "base/check.h"

namespace unbent::cuda {
namespace {

/// The kernel's arguments follow it.
struct Launch {
  Function function;
  int64_t blocks;
};

void issue_launch(const std::byte* payload, CUstream stream) {
  const auto& [function, blocks] = *reinterpret_cast<const Launch*>(payload);
  void* parameters[] = {const_cast<std::byte*>(payload + sizeof(Launch))};
  UNBENT_CALL(Driver, cuLaunchKernel, function.handle, blocks, 1, 1, function.threads, 1, 1,
              function.shared_bytes, stream, parameters, nullptr);
}

Owned<CUstream> new_stream(const Gpu& gpu) {
  const Gpu::Current current(gpu);
  CUstream stream = nullptr;
  UNBENT_CALL(Driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return gpu.own(stream, UNBENT_FUNCTION(Driver, cuStreamDestroy));
}

/// Moves 16 bytes as one element, if rows are adjacent and aligned to that.
void widen_elements(Copy& copy) {
  constexpr int64_t kWidest = 16;
  const int64_t factor = kWidest / copy.element_size;
  Space& space = copy.walk.space;
  const auto allows = [&](const Array& array) {
    return array.strides[0] == 1 && address_of(array.data) % kWidest == 0 &&
           std::all_of(array.strides + 1, array.strides + space.rank,
                       [&](i64 stride) { return stride % factor == 0; });
  };
  if (space.sizes[0] % factor != 0 || !std::ranges::all_of(copy.walk.arrays, allows)) return;
  copy.element_size = kWidest;
  space.count /= factor;
  space.sizes[0] /= factor;
  for (Array& array : copy.walk.arrays) {
    for (int64_t axis = 1; axis < space.rank; ++axis) array.strides[axis] /= factor;
  }
}

Shape shape_of(const View& view) { return {view.shape().begin(), view.shape().end()}; }

}  // namespace

Stream::Stream(const Gpu& gpu)
    : gpu_(gpu),
      stream_(new_stream(gpu)),
      event_(new_event(CU_EVENT_DISABLE_TIMING)),
      recorder_(gpu, stream_.get()) {
  const Gpu::Current current(gpu);
  void* memory = nullptr;
  UNBENT_CALL(Driver, cuMemHostAlloc, &memory, sizeof(Mailbox), CU_MEMHOSTALLOC_DEVICEMAP);
  mailbox_ = gpu.own(
      new (memory) Mailbox(), +[](Mailbox* done) { return UNBENT_FUNCTION(Driver, cuMemFreeHost)(done); });
  CUdeviceptr mapped = 0;
  UNBENT_CALL(Driver, cuMemHostGetDevicePointer, &mapped, memory, 0);
  device_mailbox_ = pointer_from<Mailbox*>(mapped);
}

Stream::~Stream() {
  gpu_.quietly([this] { UNBENT_CALL(Driver, cuStreamSynchronize, handle()); });
}

Owned<CUevent> Stream::new_event(unsigned flags) const {
  const Gpu::Current current(gpu_);
  CUevent event = nullptr;
  UNBENT_CALL(Driver, cuEventCreate, &event, flags);
  return gpu_.own(event, UNBENT_FUNCTION(Driver, cuEventDestroy));
}

std::shared_ptr<std::byte> Stream::allocate(size_t bytes) const {
  if (has_retired_blocks_) wait();
  std::shared_ptr<std::byte> memory = gpu_.allocate(bytes);
  std::byte* data = memory.get();
  return {data, [this, memory = std::move(memory)](std::byte*) mutable {
            retired_.push_back(std::move(memory));
            has_retired_blocks_ = true;
          }};
}

void Stream::record(Recorder::Issue issue, std::initializer_list<std::span<const std::byte>> parts) const {
  // A host far ahead of the GPU would be slow to stop.
  constexpr int kMostInFlight = 64;
  if (recorder_.batches_in_flight() >= kMostInFlight) wait();
  recorder_.add(issue, parts);
}

void Stream::launch(const Function& function, int64_t blocks, std::span<const std::byte> arguments) const {
  if (blocks > INT32_MAX) fail("a kernel needs {} blocks, and a GPU takes {}", blocks, INT32_MAX);
  if (blocks > 0) record(issue_launch, {bytes_of(Launch{function, blocks}), arguments});
}

void Stream::copy(const View& from, const View& to) const {
  if (from.count() == 0) return;
  const auto size = static_cast<int64_t>(size_of(from.dtype()));
  uint32_t inner = 0;
  for (int axis = from.rank() - 1, taken = 0; axis >= 0 && taken < kMaxAxes; --axis) {
    inner |= 1U << axis;
    taken += from.dim(axis) > 1 ? 1 : 0;
  }
  const SplitShape split(from.shape(), inner);
  const auto copy_part = [&](Extents index) {
    Strided operands[] = {strided(from), strided(to)};
    for (Strided& operand : operands) {
      for (size_t axis = 0; axis < index.size(); ++axis)
        operand.data =
            static_cast<const std::byte*>(operand.data) + index[axis] * operand.strides[axis] * size;
    }
    Copy copy{walk_of(split.inner(), operands), size};
    widen_elements(copy);
    launch(Builtin::Copy, for_batches(copy.walk.space.count), copy);
  };
  count_of(split.outer()) == 1 ? copy_part({}) : for_each_index(split.outer(), copy_part);
}

void Stream::convert(const View& from, const View& to) const {
  if (from.dtype() == to.dtype()) return copy(from, to);
  launch(Builtin::Convert, for_batches(to.count()),
         Convert{walk_of(to.shape(), {strided(from), strided(to)}), floats_of(from).is_half,
                 floats_of(to).is_half});
}

void Stream::fill(const void* element, const View& to) const {
  LocalView repeated(to.dtype(), to.rank());
  repeated.set_layout(to.shape().data(), Strides{}.data());
  repeated.data = static_cast<std::byte*>(const_cast<void*>(element));
  copy(repeated, to);
}

/// The caller's addresses change from run to run, so they stay out of the batches around them.
void Stream::copy_alone(const View& from, const View& to) const {
  recorder_.flush();
  copy(from, to);
  recorder_.flush();
}

void Stream::follow(uintptr_t stream) const {
  const Gpu::Current current(gpu_);
  UNBENT_CALL(Driver, cuEventRecord, event_.get(), pointer_from<CUstream>(stream));
  UNBENT_CALL(Driver, cuStreamWaitEvent, handle(), event_.get(), 0);
}

void Stream::upload(const Tensor& from, const View& to) const {
  if (from.count() == 0) return;
  if (!from.on_host()) {
    gpu_.expect_here(from);
    return copy_alone(LocalView(from), to);
  }
  const Tensor dense = from.dense();
  retired_.push_back(dense.owner());
  recorder_.flush();
  const Gpu::Current current(gpu_);
  UNBENT_CALL(Driver, cuMemcpyHtoDAsync, address_of(to.data), dense.data(), dense.bytes(), handle());
}

Tensor Stream::download(const View& from) const {
  Tensor result(from.dtype(), shape_of(from));
  if (result.count() == 0) return result;
  LocalView dense(result);
  if (result.bytes() <= sizeof(Mailbox::bytes)) {
    dense.data = device_mailbox_->bytes;
    copy(from, dense);
    wait();
    std::memcpy(result.data(), mailbox_->bytes, result.bytes());
    return result;
  }
  const std::shared_ptr<std::byte> staging =
      from.is_dense() ? nullptr : gpu_.lend(result.bytes(), address_of(handle()));
  dense.data = staging ? staging.get() : from.data;
  staging ? copy_alone(from, dense) : recorder_.flush();
  const Gpu::Current current(gpu_);
  UNBENT_CALL(Driver, cuMemcpyDtoHAsync, result.data(), address_of(dense.data), result.bytes(), handle());
  wait();
  return result;
}

Tensor Stream::hand_over(const View& from, uintptr_t stream) const {
  const std::shared_ptr<std::byte> memory = gpu_.lend(from.bytes(), stream);
  retired_.push_back(memory);
  Tensor result =
      Tensor::view(from.dtype(), shape_of(from), memory.get(), {}, memory).on_device(gpu_.index());
  copy_alone(from, LocalView(result));
  return result;
}

void Stream::wait() const {
  recorder_.flush();
  const Gpu::Current current(gpu_);
  UNBENT_CALL(Driver, cuStreamSynchronize, handle());
  recorder_.note_idle();
  retired_.clear();
  has_retired_blocks_ = false;
  if (const auto [site, index, size] = std::exchange(mailbox_->fault, {}); site != nullptr) {
    throw LateError(
        fmt::format("node '{}': index {} is out of range: expected {} to {} for an axis of size {}",
                    *static_cast<const std::string*>(site), index, -size, size - 1, size));
  }
}

void Stream::forget() const {
  wait();
  recorder_.forget();
}

double Stream::seconds_of(FunctionRef<void()> work) const {
  wait();
  const Gpu::Current current(gpu_);
  const Owned<CUevent> events[] = {new_event(CU_EVENT_DEFAULT), new_event(CU_EVENT_DEFAULT)};
  UNBENT_CALL(Driver, cuEventRecord, events[0].get(), handle());
  work();
  UNBENT_CALL(Driver, cuEventRecord, events[1].get(), handle());
  wait();
  float milliseconds = 0;
  UNBENT_CALL(Driver, cuEventElapsedTime, &milliseconds, events[0].get(), events[1].get());
  return milliseconds / 1e3;
}

}  // namespace unbent::cuda
