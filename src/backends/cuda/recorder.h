#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "backends/cuda/gpu.h"
#include "base/digest.h"

namespace unbent::cuda {

/// Gathers commands into batches for a stream. A batch that comes a second time, byte for byte, is
/// captured as a CUDA graph and replayed from then on. So a replay is right whatever shapes, addresses
/// and branches did in between, and loops are replayed too.
class Recorder {
 public:
  /// Puts a command on a stream. It may do only what is allowed during capture, and the same for the
  /// same payload.
  using Issue = void (*)(const std::byte* payload, CUstream stream);

  Recorder(const Gpu& gpu, CUstream stream) : gpu_(gpu), stream_(stream) {}

  /// The payload is the parts one after the other, each a multiple of 8 bytes.
  void add(Issue issue, std::initializer_list<std::span<const std::byte>> parts);
  void flush();

  /// Batches that were flushed since `note_idle`.
  int batches_in_flight() const { return in_flight_; }
  void note_idle() { in_flight_ = 0; }

  /// For when something that payloads point at is destroyed.
  void forget() { known_.clear(); }

 private:
  struct Header {
    Issue issue;
    size_t bytes;
  };

  void submit();
  void issue_each() const;
  Owned<CUgraphExec> capture() const;

  const Gpu& gpu_;
  CUstream stream_;
  std::vector<std::byte> batch_;
  int commands_ = 0;
  int in_flight_ = 0;
  /// Null for a batch that has come once.
  std::map<Digest, Owned<CUgraphExec>> known_;
};

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  static_assert(sizeof(T) % 8 == 0);
  return std::as_bytes(std::span(&value, 1));
}

}  // namespace unbent::cuda
