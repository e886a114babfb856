#include "backends/cuda/batch.h"

#include <cstring>

#include "base/check.h"

namespace unbent::cuda {
namespace {

/// The payload follows it.
struct Command {
  Batch::Issue issue;
  size_t payload_bytes;

  const std::byte* payload() const { return reinterpret_cast<const std::byte*>(this + 1); }
};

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

void update_launch(CUgraphExec graph, CUgraphNode node, const std::byte* payload) {
  const auto& [function, blocks] = *reinterpret_cast<const Launch*>(payload);
  void* parameters[] = {const_cast<std::byte*>(payload + sizeof(Launch))};
  const CUDA_KERNEL_NODE_PARAMS launch{.func = function.handle,
                                       .gridDimX = static_cast<unsigned>(blocks),
                                       .gridDimY = 1,
                                       .gridDimZ = 1,
                                       .blockDimX = function.threads,
                                       .blockDimY = 1,
                                       .blockDimZ = 1,
                                       .sharedMemBytes = function.shared_bytes,
                                       .kernelParams = parameters};
  UNBENT_CALL(Driver, cuGraphExecKernelNodeSetParams, graph, node, &launch);
}

/// The node of the launch that was captured last.
CUgraphNode last_node(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  UNBENT_CALL(Driver, cuStreamGetCaptureInfo, stream, &status, nullptr, nullptr, &nodes, &edges, &count);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE || count != 1) fail("the capture was invalidated");
  return nodes[0];
}

template <class Visit>
void for_each_command(std::span<const std::byte> bytes, Visit visit) {
  for (const std::byte* next = bytes.data(); next != bytes.data() + bytes.size();) {
    const auto& command = *reinterpret_cast<const Command*>(next);
    visit(command);
    next = command.payload() + command.payload_bytes;
  }
}

void append(std::vector<std::byte>& to, std::span<const std::byte> part) {
  to.insert(to.end(), part.begin(), part.end());
}

}  // namespace

void Batch::add(Issue issue, Parts parts) {
  Command command{issue, 0};
  for (const std::span<const std::byte> part : parts) command.payload_bytes += part.size();
  append(bytes_, bytes_of(command));
  append(form_, bytes_of(command));
  for (const std::span<const std::byte> part : parts) append(bytes_, part);
  ++size_;
}

void Batch::add_call(Issue issue, Parts parts) {
  add(issue, parts);
  for (const std::span<const std::byte> part : parts) append(form_, part);
}

void Batch::add_launch(const Function& function, int64_t blocks, std::span<const std::byte> arguments) {
  add(issue_launch, {bytes_of(Launch{function, blocks}), arguments});
  append(form_, bytes_of(function));
}

void Batch::clear() {
  bytes_.clear();
  form_.clear();
  size_ = 0;
}

void Batch::issue(CUstream stream) const {
  for_each_command(bytes_, [&](const Command& command) { command.issue(command.payload(), stream); });
}

BatchGraph::BatchGraph(const Gpu& gpu, const Batch& batch, CUstream stream) : bytes_(batch.bytes_) {
  // Other threads, ours or the caller's, stay free to allocate.
  UNBENT_CALL(Driver, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  std::exception_ptr failure;
  try {
    capture(stream);
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph graph = nullptr;
  const CUresult ended = UNBENT_FUNCTION(Driver, cuStreamEndCapture)(stream, &graph);
  if (graph != nullptr) source_ = gpu.own(graph, UNBENT_FUNCTION(Driver, cuGraphDestroy));
  if (failure) std::rethrow_exception(failure);
  check(ended, "cuStreamEndCapture");
  CUgraphExec ready = nullptr;
  UNBENT_CALL(Driver, cuGraphInstantiate, &ready, graph, 0);
  ready_ = gpu.own(ready, UNBENT_FUNCTION(Driver, cuGraphExecDestroy));
}

void BatchGraph::capture(CUstream stream) {
  for_each_command(bytes_, [&](const Command& command) {
    command.issue(command.payload(), stream);
    nodes_.push_back(command.issue == issue_launch ? last_node(stream) : nullptr);
  });
}

int BatchGraph::update(const Batch& batch) {
  int updated = 0;
  auto node = nodes_.begin();
  for_each_command(batch.bytes_, [&](const Command& command) {
    std::byte* held = bytes_.data() + (command.payload() - batch.bytes_.data());
    if (std::memcmp(held, command.payload(), command.payload_bytes) != 0) {
      update_launch(ready_.get(), *node, command.payload());
      std::memcpy(held, command.payload(), command.payload_bytes);
      ++updated;
    }
    ++node;
  });
  return updated;
}

void BatchGraph::launch(CUstream stream) const { UNBENT_CALL(Driver, cuGraphLaunch, ready_.get(), stream); }

}  // namespace unbent::cuda
