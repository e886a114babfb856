#include "backends/cuda/loans.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/gpu.h"
#include "base/platform/fork.h"

namespace unbent::cuda {
namespace {

/// Four sizes to a doubling, so that tensors of similar shapes share memory.
size_t room_for(size_t bytes) {
  constexpr size_t kSmallest = 512;
  const size_t step = std::max(kSmallest, std::bit_floor(bytes) / 4);
  return (std::max<size_t>(bytes, 1) + step - 1) / step * step;
}

}  // namespace

std::shared_ptr<std::byte> Loans::lend(size_t bytes, CUstream user, Writer writer) {
  bytes = room_for(bytes);
  std::optional<Loan> spare = take_spare(bytes, user);
  // Freeing waits for the whole device, so it is safe too, but slow.
  if (spare && !follow_users(*spare, writer)) spare.reset();
  const std::shared_ptr<std::byte> memory = spare ? spare->memory : gpu_.allocate(bytes);
  const BriefLock lock;
  // That stream is another for each thread.
  lent_[memory.get()] = {memory, bytes, user, std::move(writer.finished), user == CU_STREAM_PER_THREAD};
  return {memory.get(), [this](const std::byte* address) { take_back(address); }};
}

std::optional<Loans::Loan> Loans::take_spare(size_t bytes, CUstream user) {
  const BriefLock lock;
  const auto found = std::ranges::find_if(
      spares_, [&](const Loan& spare) { return spare.bytes == bytes && spare.user == user; });
  if (found == spares_.end()) return std::nullopt;
  Loan spare = std::move(*found);
  spares_.erase(found);
  spare_bytes_ -= bytes;
  return spare;
}

/// Puts the writer behind whatever may still use the memory. False if that cannot be done.
bool Loans::follow_users(const Loan& spare, const Writer& writer) const {
  if (!spare.is_shared && spare.returned_as <= writer.returns_followed) return true;
  const Gpu::Current current(gpu_);
  const Owned<CUevent> event = gpu_.new_event(CU_EVENT_DISABLE_TIMING);
  // Streams that shared it may be destroyed by now, so all are followed. That fails while a thread captures.
  const CUresult status = spare.is_shared
                              ? UNBENT_FUNCTION(Driver, cuCtxRecordEvent)(gpu_.context(), event.get())
                              : UNBENT_FUNCTION(Driver, cuEventRecord)(event.get(), spare.user);
  if (status != CUDA_SUCCESS) return false;
  UNBENT_CALL(Driver, cuStreamWaitEvent, writer.stream, event.get(), 0);
  return true;
}

void Loans::share(const std::byte* address, CUstream stream) {
  Owned<CUevent> finished;
  {
    const BriefLock lock;
    auto found = lent_.upper_bound(address);
    if (found == lent_.begin()) return;
    Loan& loan = (--found)->second;
    if (address >= found->first + loan.bytes || (stream == loan.user && stream != CU_STREAM_PER_THREAD))
      return;
    loan.is_shared = true;
    finished = loan.finished;
  }
  const Gpu::Current current(gpu_);
  if (finished) UNBENT_CALL(Driver, cuStreamWaitEvent, stream, finished.get(), 0);
}

void Loans::take_back(const std::byte* address) {
  constexpr size_t kMostSpares = 256;
  constexpr size_t kAlwaysKept = 4;
  constexpr size_t kMostBytes = size_t{1} << 30;
  // Freed after the lock is released.
  std::list<Loan> surplus;
  const BriefLock lock;
  Loan& spare = spares_.emplace_front(std::move(lent_.extract(address).mapped()));
  spare.returned_as = ++returns_;
  spare_bytes_ += spare.bytes;
  while (spares_.size() > kMostSpares || (spares_.size() > kAlwaysKept && spare_bytes_ > kMostBytes)) {
    spare_bytes_ -= spares_.back().bytes;
    surplus.splice(surplus.end(), spares_, std::prev(spares_.end()));
  }
}

void Loans::release() {
  std::list<Loan> surplus;
  const BriefLock lock;
  surplus.swap(spares_);
  spare_bytes_ = 0;
}

}  // namespace unbent::cuda
