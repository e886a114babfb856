#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "backends/cuda/gpu.h"
#include "base/digest.h"

namespace unbent::cuda {

/// Commands for a stream, as bytes: launches of our kernels, and calls to the vendors' libraries.
class Batch {
 public:
  /// Puts a call on a stream. It may do only what is allowed during capture, and the same for the same
  /// payload.
  using Issue = void (*)(const std::byte* payload, CUstream stream);
  using Parts = std::initializer_list<std::span<const std::byte>>;

  /// The payload is the parts one after the other, each a multiple of 8 bytes.
  void add_call(Issue issue, Parts parts);
  void add_launch(const Function& function, int64_t blocks, std::span<const std::byte> arguments);
  void clear();

  int size() const { return size_; }
  Digest digest() const { return digest_of(bytes_.data(), bytes_.size()); }
  /// The same for batches that differ only in their kernels' arguments and numbers of blocks.
  Digest form() const { return digest_of(form_.data(), form_.size()); }

  void issue(CUstream stream) const;

 private:
  friend class BatchGraph;

  void add(Issue issue, Parts parts);

  std::vector<std::byte> bytes_;
  std::vector<std::byte> form_;
  int size_ = 0;
};

/// A CUDA graph that replays any batch of one form.
class BatchGraph {
 public:
  /// Runs nothing. Throws Error if the capture fails, as it does when another thread waits for the device.
  BatchGraph(const Gpu& gpu, const Batch& batch, CUstream stream);

  /// Whether `launch` has nothing to update.
  bool holds(const Batch& batch) const { return batch.bytes_ == bytes_; }
  /// Launches that are already on a stream keep the arguments that they had. Gives the kernels updated.
  int update(const Batch& batch);
  void launch(CUstream stream) const;

 private:
  void capture(CUstream stream);

  std::vector<std::byte> bytes_;
  /// For each command; null for a call.
  std::vector<CUgraphNode> nodes_;
  /// Owns the nodes.
  Owned<CUgraph> source_;
  Owned<CUgraphExec> ready_;
};

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  static_assert(sizeof(T) % 8 == 0);
  return std::as_bytes(std::span(&value, 1));
}

}  // namespace unbent::cuda
