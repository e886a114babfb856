#include "backends/cuda/recorder.h"

#include <algorithm>

namespace unbent::cuda {

void Recorder::add(Issue issue, std::initializer_list<std::span<const std::byte>> parts) {
  Header header{issue, 0};
  for (const std::span<const std::byte> part : parts) header.bytes += part.size();
  batch_.insert(batch_.end(), bytes_of(header).begin(), bytes_of(header).end());
  for (const std::span<const std::byte> part : parts) batch_.insert(batch_.end(), part.begin(), part.end());
  // An idle GPU gets a small batch soon, and works on it while the host gathers larger ones.
  constexpr int kSmallest = 16;
  constexpr int kMostDoublings = 4;
  if (++commands_ >= kSmallest << std::min(in_flight_, kMostDoublings)) flush();
}

void Recorder::flush() {
  if (commands_ == 0) return;
  const auto clear = [this](Recorder*) {
    batch_.clear();
    commands_ = 0;
  };
  const std::unique_ptr<Recorder, decltype(clear)> cleared_in_any_case(this, clear);
  ++in_flight_;
  submit();
}

void Recorder::submit() {
  constexpr size_t kMostKnown = 1024;
  const Gpu::Current current(gpu_);
  if (commands_ == 1) return issue_each();
  if (known_.size() == kMostKnown) forget();
  const auto [entry, is_new] = known_.try_emplace(digest_of(batch_.data(), batch_.size()));
  // The first time also lets the vendors' libraries load and allocate, which they may not while captured.
  if (is_new) return issue_each();
  if (!entry->second) entry->second = capture();
  UNBENT_CALL(Driver, cuGraphLaunch, entry->second.get(), stream_);
}

void Recorder::issue_each() const {
  for (const std::byte* next = batch_.data(); next != batch_.data() + batch_.size();) {
    const auto& header = *reinterpret_cast<const Header*>(next);
    header.issue(next + sizeof(Header), stream_);
    next += sizeof(Header) + header.bytes;
  }
}

Owned<CUgraphExec> Recorder::capture() const {
  // Other threads, ours or the caller's, stay free to allocate.
  UNBENT_CALL(Driver, cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  std::exception_ptr failure;
  try {
    issue_each();
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph graph = nullptr;
  const CUresult ended = UNBENT_FUNCTION(Driver, cuStreamEndCapture)(stream_, &graph);
  const Owned<CUgraph> owned =
      graph != nullptr ? gpu_.own(graph, UNBENT_FUNCTION(Driver, cuGraphDestroy)) : nullptr;
  if (failure) std::rethrow_exception(failure);
  check(ended, "cuStreamEndCapture");
  CUgraphExec ready = nullptr;
  UNBENT_CALL(Driver, cuGraphInstantiate, &ready, graph, 0);
  return gpu_.own(ready, UNBENT_FUNCTION(Driver, cuGraphExecDestroy));
}

}  // namespace unbent::cuda
