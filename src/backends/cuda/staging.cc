#include "backends/cuda/staging.h"

#include "base/check.h"

namespace unbent::cuda {

Pinned::Pinned(const Gpu& gpu, size_t bytes) {
  const Gpu::Current current(gpu);
  void* memory = nullptr;
  UNBENT_CALL(Driver, cuMemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  on_host = gpu.own(
      static_cast<std::byte*>(memory),
      +[](std::byte* done) { return UNBENT_FUNCTION(Driver, cuMemFreeHost)(done); });
  CUdeviceptr mapped = 0;
  UNBENT_CALL(Driver, cuMemHostGetDevicePointer, &mapped, memory, 0);
  on_device = pointer_from<std::byte*>(mapped);
}

std::optional<Staging::Piece> Staging::take(size_t bytes) {
  constexpr size_t kMostChunks = 32;
  constexpr int64_t kAlignment = 256;
  UNBENT_CHECK(bytes <= kLargestPiece);
  const bool fits = used_ % kLargestPiece + bytes <= kLargestPiece;
  const size_t chunk = used_ / kLargestPiece + (fits ? 0 : 1);
  const size_t offset = fits ? used_ % kLargestPiece : 0;
  if (chunk == kMostChunks) return std::nullopt;
  if (chunk == chunks_.size()) chunks_.emplace_back(gpu_, kLargestPiece);
  used_ = chunk * kLargestPiece + offset + round_up(static_cast<int64_t>(bytes), kAlignment);
  return Piece{chunks_[chunk].on_host.get() + offset, chunks_[chunk].on_device + offset};
}

}  // namespace unbent::cuda
