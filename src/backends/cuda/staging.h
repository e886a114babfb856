#pragma once

#include "backends/cuda/gpu.h"

namespace unbent::cuda {

/// Memory of the host that the GPU can read and write by itself.
struct Pinned {
  Pinned(const Gpu& gpu, size_t bytes);

  Owned<std::byte*> on_host;
  std::byte* on_device = nullptr;
};

/// Pinned memory that a stream's copies pass through. It hands out pieces until it is emptied.
class Staging {
 public:
  static constexpr size_t kLargestPiece = size_t{1} << 20;

  struct Piece {
    std::byte* on_host;
    std::byte* on_device;
  };

  explicit Staging(const Gpu& gpu) : gpu_(gpu) {}

  /// Nothing if it is full.
  std::optional<Piece> take(size_t bytes);
  /// Once no work uses the pieces.
  void empty() { used_ = 0; }

 private:
  const Gpu& gpu_;
  /// Each of kLargestPiece bytes.
  std::vector<Pinned> chunks_;
  size_t used_ = 0;
};

}  // namespace unbent::cuda
