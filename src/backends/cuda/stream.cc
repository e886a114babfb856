#include "backends/cuda/stream.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/check.h"
#include "base/shape.h"

namespace unbent::cuda {
namespace {

/// A kernel makes a copy of up to so many bytes, within a batch. A larger one is left to the copy engines.
constexpr size_t kLargestInBatch = 64 << 10;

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
  complete(space);
  for (Array& array : copy.walk.arrays) {
    for (int64_t axis = 1; axis < space.rank; ++axis) array.strides[axis] /= factor;
  }
}

bool holds_address(std::span<const std::byte> arguments, const void* address) {
  for (size_t at = 0; at + sizeof(address) <= arguments.size(); at += sizeof(address)) {
    if (std::memcmp(&arguments[at], static_cast<const void*>(&address), sizeof(address)) == 0) return true;
  }
  return false;
}

Shape shape_of(const View& view) { return {view.shape().begin(), view.shape().end()}; }

}  // namespace

Stream::Stream(const Gpu& gpu)
    : gpu_(gpu),
      stream_(new_stream(gpu)),
      started_(gpu.new_event(CU_EVENT_DISABLE_TIMING)),
      awaited_(gpu.new_event(CU_EVENT_DISABLE_TIMING)),
      finished_(gpu.new_event(CU_EVENT_DISABLE_TIMING)),
      fault_(gpu, sizeof(Fault)),
      staging_(gpu),
      recorder_(gpu, stream_.get()) {
  reported() = {};
}

Stream::~Stream() {
  gpu_.quietly([this] { UNBENT_CALL(Driver, cuStreamSynchronize, handle()); });
}

std::shared_ptr<std::byte> Stream::allocate(size_t bytes) const {
  if (has_retired_blocks_) wait();
  std::shared_ptr<std::byte> memory = gpu_.allocate(bytes);
  std::byte* data = memory.get();
  allocations_[data] = bytes;
  return {data, [this, memory = std::move(memory)](std::byte* start) mutable {
            allocations_.erase(start);
            retired_.push_back(std::move(memory));
            has_retired_blocks_ = true;
          }};
}

const void* Stream::allocation_of(const void* address) const {
  const auto* byte = static_cast<const std::byte*>(address);
  const auto after = allocations_.upper_bound(byte);
  if (after == allocations_.begin()) return nullptr;
  const auto& [start, bytes] = *std::prev(after);
  return byte < start + bytes ? start : nullptr;
}

void* Stream::workspace(size_t bytes) const {
  constexpr size_t kSmallest = size_t{1} << 20;
  if (workspace_ && bytes <= workspace_bytes_) return workspace_.get();
  bytes = std::bit_ceil(std::max(bytes, kSmallest));
  retired_.push_back(std::exchange(workspace_, gpu_.allocate(bytes)));
  has_retired_blocks_ |= workspace_bytes_ > 0;
  workspace_bytes_ = bytes;
  return workspace_.get();
}

Batch& Stream::open_batch() const {
  // A host far ahead of the GPU would be slow to stop.
  constexpr int kMostInFlight = 256;
  if (recorder_.batches_in_flight() >= kMostInFlight) catch_up();
  return recorder_.batch();
}

void Stream::record(Recorder::Issue issue, Batch::Parts parts) const {
  open_batch().add_call(issue, parts);
  if (recorder_.is_full()) flush();
}

void Stream::launch(const Function& function, int64_t blocks, std::span<const std::byte> arguments) const {
  if (blocks > INT32_MAX) fail("a kernel needs {} blocks, and a GPU takes {}", blocks, INT32_MAX);
  if (blocks == 0) return;
  open_batch().add_launch(function, blocks, arguments);
  if (holds_address(arguments, fault())) may_fault_ = must_await_ = true;
  if (recorder_.is_full()) flush();
}

void Stream::flush() const {
  recorder_.flush();
  if (!std::exchange(must_await_, false) || synchronizes_) return;
  const Gpu::Current current(gpu_);
  UNBENT_CALL(Driver, cuEventRecord, awaited_.get(), handle());
  is_awaiting_ = true;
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

void Stream::begin_run(uintptr_t stream, bool synchronizes) const {
  const Gpu::Current current(gpu_);
  caller_ = stream_at(stream);
  synchronizes_ = synchronizes;
  recorder_.begin_run();
  returns_followed_ = gpu_.loans().returns();
  UNBENT_CALL(Driver, cuEventRecord, started_.get(), caller_);
  UNBENT_CALL(Driver, cuStreamWaitEvent, handle(), started_.get(), 0);
}

void Stream::end_trip() const {
  if (recorder_.is_worth_a_graph()) flush();
}

void Stream::end_run() const {
  if (synchronizes_) return wait();
  flush();
  const Gpu::Current current(gpu_);
  UNBENT_CALL(Driver, cuEventRecord, finished_.get(), handle());
  if (!arrivals_.empty() || has_retired_blocks_) return wait();
  UNBENT_CALL(Driver, cuStreamWaitEvent, caller_, finished_.get(), 0);
  if (is_awaiting_) UNBENT_CALL(Driver, cuEventSynchronize, awaited_.get());
  reported().site != nullptr ? wait() : note_idle();
}

Staging::Piece Stream::stage(size_t bytes) const {
  if (const std::optional<Staging::Piece> piece = staging_.take(bytes)) return *piece;
  wait();
  return staging_.take(bytes).value();
}

void Stream::upload(const Tensor& from, const View& to) const {
  if (from.count() == 0) return;
  if (!from.on_host()) {
    gpu_.expect_here(from);
    return copy(LocalView(from), to);
  }
  const Tensor dense = from.dense();
  if (dense.bytes() <= kLargestInBatch) {
    const Staging::Piece piece = stage(dense.bytes());
    std::memcpy(piece.on_host, dense.data(), dense.bytes());
    LocalView staged(dense);
    staged.data = piece.on_device;
    copy(staged, to);
  } else {
    flush();
    const Gpu::Current current(gpu_);
    // The GPU takes each piece while the host stages the next.
    for (size_t done = 0; done < dense.bytes(); done += Staging::kLargestPiece) {
      const size_t bytes = std::min(Staging::kLargestPiece, dense.bytes() - done);
      const void* staged = std::memcpy(stage(bytes).on_host, dense.data() + done, bytes);
      UNBENT_CALL(Driver, cuMemcpyHtoDAsync, address_of(to.data + done), staged, bytes, handle());
    }
  }
  must_await_ = true;
}

void Stream::deliver(const View& from, const Tensor& to) const {
  if (to.count() == 0) return;
  LocalView place(to);
  if (!to.on_host()) {
    gpu_.expect_here(to);
    return copy(from, place);
  }
  if (to.bytes() <= kLargestInBatch) {
    const Staging::Piece piece = stage(to.bytes());
    place.data = piece.on_device;
    copy(from, place);
    arrivals_.push_back({piece.on_host, to, 0, to.bytes()});
    return;
  }
  const Tensor scratch = from.is_dense() ? Tensor() : lend(to.dtype(), to.shape());
  place.data = from.is_dense() ? from.data : scratch.data();
  if (!from.is_dense()) copy(from, place);
  flush();
  const Gpu::Current current(gpu_);
  for (size_t done = 0; done < to.bytes(); done += Staging::kLargestPiece) {
    const size_t bytes = std::min(Staging::kLargestPiece, to.bytes() - done);
    std::byte* staged = stage(bytes).on_host;
    UNBENT_CALL(Driver, cuMemcpyDtoHAsync, staged, address_of(place.data + done), bytes, handle());
    arrivals_.push_back({staged, to, done, bytes});
  }
  retired_.push_back(scratch.owner());
}

Tensor Stream::download(const View& from) const {
  Tensor result(from.dtype(), shape_of(from));
  deliver(from, result);
  if (result.count() > 0) wait();
  return result;
}

Tensor Stream::lend(DType dtype, Shape shape) const {
  const std::shared_ptr<std::byte> memory =
      gpu_.loans().lend(checked_count(shape) * size_of(dtype), caller_,
                        {handle(), returns_followed_, synchronizes_ ? nullptr : finished_});
  retired_.push_back(memory);
  return Tensor::view(dtype, std::move(shape), memory.get(), {}, memory).on_device(gpu_.index());
}

Tensor Stream::hand_over(const View& from) const {
  Tensor result = lend(from.dtype(), shape_of(from));
  copy(from, LocalView(result));
  return result;
}

void Stream::note_idle() const {
  staging_.empty();
  retired_.clear();
  has_retired_blocks_ = may_fault_ = is_awaiting_ = false;
}

void Stream::wait() const {
  // Their tensors may be the caller's, which must not be written once an error has ended the run.
  const std::vector<Arrival> arrived = std::exchange(arrivals_, {});
  catch_up();
  for (const auto& [staged, tensor, offset, bytes] : arrived)
    std::memcpy(tensor.data() + offset, staged, bytes);
  note_idle();
}

/// Waits, but leaves the staging as it is, for a copy may be half recorded.
void Stream::catch_up() const {
  flush();
  const Gpu::Current current(gpu_);
  UNBENT_CALL(Driver, cuStreamSynchronize, handle());
  recorder_.note_idle();
  if (const auto [site, index, size] = std::exchange(reported(), {}); site != nullptr) {
    throw LateError(
        fmt::format("node '{}': index {} is out of range: expected {} to {} for an axis of size {}",
                    *static_cast<const std::string*>(site), index, -size, size - 1, size));
  }
}

void Stream::expect_no_fault() const { may_fault_ ? wait() : flush(); }

void Stream::forget() const {
  wait();
  recorder_.forget();
}

double Stream::seconds_of(FunctionRef<void()> work) const {
  wait();
  const Gpu::Current current(gpu_);
  const Owned<CUevent> events[] = {gpu_.new_event(CU_EVENT_DEFAULT), gpu_.new_event(CU_EVENT_DEFAULT)};
  UNBENT_CALL(Driver, cuEventRecord, events[0].get(), handle());
  work();
  UNBENT_CALL(Driver, cuEventRecord, events[1].get(), handle());
  wait();
  float milliseconds = 0;
  UNBENT_CALL(Driver, cuEventElapsedTime, &milliseconds, events[0].get(), events[1].get());
  return milliseconds / 1e3;
}

}  // namespace unbent::cuda
