// The device, its context, streams, events and graphs.

#include <chrono>
#include <cstdio>
#include <deque>
#include <memory>
#include <set>
#include <utility>

#include "emulator.h"

namespace emulator {
namespace {

using Work = std::vector<std::function<void()>>;

struct Line {
  /// Runs the first so many of all the work that it was ever given.
  void run_until(long count) {
    while (done < count && !pending.empty()) {
      const std::function<void()> work = std::move(pending.front());
      pending.pop_front();
      ++done;
      work();
    }
  }

  long given() const { return done + std::ssize(pending); }

  std::deque<std::function<void()>> pending;
  long done = 0;
  std::shared_ptr<Work> capture;
  bool is_invalidated = false;
  CUgraphNode last_node = nullptr;
};

auto& mutex = *new std::recursive_mutex();
auto& lines = *new std::map<CUstream, std::shared_ptr<Line>>{
    {CU_STREAM_LEGACY, std::make_shared<Line>()}, {CU_STREAM_PER_THREAD, std::make_shared<Line>()}};
thread_local std::string violation;
thread_local int contexts = 0;
thread_local CUstream capturing = nullptr;

/// A failure that is not the caller's fault.
struct Refusal {
  const char* cause;
};

/// What waiting for the whole device does while a stream captures.
void refuse_during_capture() {
  bool any = false;
  for (const auto& [stream, line] : lines) any |= line->is_invalidated = line->capture != nullptr;
  if (any) throw Refusal{"operation not permitted when stream is capturing"};
}

constexpr Refusal kInvalidated{"operation failed due to a previous error during capture"};

const std::shared_ptr<Line>& line_of(CUstream stream) {
  const auto found = lines.find(stream != nullptr ? stream : CU_STREAM_LEGACY);
  require(found != lines.end(), "there is no such stream");
  return found->second;
}

CUresult without_context(const std::function<void()>& body) {
  return attempt(body) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

long& number(const std::string& name) {
  static auto& numbers =
      *new std::map<std::string, long>{{"memory", 1L << 30}, {"devices", 1}, {"driver", 13000}, {"major", 8}};
  const std::scoped_lock lock(mutex);
  return numbers[name];
}

bool attempt(const std::function<void()>& body) {
  const std::scoped_lock lock(mutex);
  try {
    body();
    return true;
  } catch (const Refusal& refusal) {
    violation = refusal.cause;
    return false;
  } catch (const Violation& broken) {
    // Counted, for the caller may be a destructor that cannot tell anyone.
    ++number("violations");
    violation = broken.rule;
    std::fprintf(stderr, "emulator: %s\n", last_violation());
    return false;
  }
}

const char* last_violation() { return violation.c_str(); }

void require_context() { require(contexts > 0, "no context is current"); }
void require_no_capture() { require(capturing == nullptr, "this call is not allowed during capture"); }

void enqueue(CUstream stream, std::function<void()> work) {
  Line& line = *line_of(stream);
  require(capturing == nullptr || capturing == stream, "work during capture went to another stream");
  // As if another thread waited for the device once so many commands were captured.
  if (line.capture && std::ssize(*line.capture) + 1 == number("invalidate_at")) line.is_invalidated = true;
  if (line.is_invalidated) throw Refusal(kInvalidated);
  line.capture ? line.capture->push_back(std::move(work)) : line.pending.push_back(std::move(work));
}

void run_all_streams() {
  for (const auto& [stream, line] : lines) line->run_until(line->given());
}

}  // namespace emulator

using namespace emulator;

struct CUevent_st {
  bool is_timed;
  /// How much of each stream's work it follows.
  std::map<std::shared_ptr<Line>, long> positions;
  std::shared_ptr<double> milliseconds;
};

struct CUgraph_st {
  std::shared_ptr<const Work> work;
};

struct CUgraphExec_st {
  std::shared_ptr<const Work> work;
  /// Its nodes are known by their places in this, counted from 1.
  std::weak_ptr<const Work> source;
};

extern "C" long* emulator_number(const char* name) { return &number(name); }

CUresult cuGetErrorString(CUresult status, const char** text) {
  *text = status == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected" : last_violation();
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned /*flags*/) { return number("devices") > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

CUresult cuDriverGetVersion(int* version) {
  return without_context([&] { *version = static_cast<int>(number("driver")); });
}

CUresult cuDeviceGetCount(int* count) {
  return without_context([&] { *count = 1; });
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  return without_context([&] { require((*device = index) == 0, "there is no such device"); });
}

CUresult cuDeviceGetName(char* name, int room, CUdevice /*device*/) {
  return without_context([&] { std::snprintf(name, room, "Emulator"); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  return without_context([&] {
    *value =
        attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? static_cast<int>(number("major")) : 0;
    require(*value != 0 || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            "that attribute is not emulated");
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  return without_context([&] { *context = reinterpret_cast<CUcontext>(&lines); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return without_context([&] {
    require(context == reinterpret_cast<CUcontext>(&lines), "there is no such context");
    ++contexts;
  });
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  return driver_call([] { --contexts; });
}

CUresult cuCtxSynchronize() {
  return driver_call([] {
    refuse_during_capture();
    run_all_streams();
  });
}

CUresult cuCtxRecordEvent(CUcontext /*context*/, CUevent event) {
  return driver_call([&] {
    refuse_during_capture();
    for (const auto& [stream, line] : lines) event->positions[line] = line->given();
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return driver_call([&] {
    const auto line = std::make_shared<Line>();
    lines[*stream = reinterpret_cast<CUstream>(line.get())] = line;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return driver_call([&] {
    require(line_of(stream)->pending.empty(), "a stream was destroyed with work that nothing waited for");
    lines.erase(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return driver_call([&] {
    require_no_capture();
    ++number("waits");
    line_of(stream)->run_until(line_of(stream)->given());
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return driver_call([&] { *event = new CUevent_st{(flags & CU_EVENT_DISABLE_TIMING) == 0}; });
}

CUresult cuEventDestroy(CUevent event) {
  return driver_call([&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return driver_call([&] {
    require_no_capture();
    enqueue(stream, [time = event->milliseconds = std::make_shared<double>()] {
      *time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch())
                  .count();
    });
    event->positions = {{line_of(stream), line_of(stream)->given()}};
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return driver_call([&] {
    require_no_capture();
    require(!event->positions.empty(), "the event was never recorded");
    ++number("event_waits");
    for (const auto& [line, position] : event->positions) line->run_until(position);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return driver_call([&] {
    require(!event->positions.empty(), "the event was never recorded");
    enqueue(stream, [positions = event->positions] {
      for (const auto& [line, position] : positions) line->run_until(position);
    });
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return driver_call([&] {
    for (const CUevent event : {start, end})
      require(event->is_timed && event->milliseconds && *event->milliseconds > 0,
              "the event has no time yet");
    *milliseconds = static_cast<float>(*end->milliseconds - *start->milliseconds);
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return driver_call([&] {
    require_no_capture();
    require(stream != nullptr && stream != CU_STREAM_LEGACY, "the legacy stream cannot be captured");
    require(mode != CU_STREAM_CAPTURE_MODE_GLOBAL, "a global capture would fail other threads' calls");
    line_of(capturing = stream)->capture = std::make_shared<Work>();
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return driver_call([&] {
    require(std::exchange(capturing, nullptr) == stream, "this thread is not capturing that stream");
    const std::shared_ptr<Work> work = std::move(line_of(stream)->capture);
    *graph = nullptr;
    if (std::exchange(line_of(stream)->is_invalidated, false)) {
      ++number("invalidations");
      throw Refusal(kInvalidated);
    }
    *graph = new CUgraph_st{work};
  });
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* /*id*/,
                                CUgraph* /*graph*/, const CUgraphNode** nodes,
                                const CUgraphEdgeData** /*edges*/, size_t* count) {
  return driver_call([&] {
    Line& line = *line_of(stream);
    require(line.capture != nullptr, "only a stream that captures is emulated");
    *status = line.is_invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    line.last_node = std::bit_cast<CUgraphNode>(line.capture->size());
    *nodes = &line.last_node;
    *count = line.capture->empty() ? 0 : 1;
  });
}

CUresult cuGraphInstantiate(CUgraphExec* ready, CUgraph graph, unsigned long long /*flags*/) {
  return driver_call([&] {
    *ready = new CUgraphExec_st{std::make_shared<Work>(*graph->work), graph->work};
    ++number("captures");
  });
}

/// The launch is checked as any other, on a stream of its own.
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec ready, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* p) {
  return driver_call([&] {
    require_no_capture();
    const size_t place = std::bit_cast<size_t>(node) - 1;
    require(!ready->source.expired(), "the node's graph was destroyed");
    require(place < ready->work->size(), "the graph has no such node");
    const auto alone = std::make_shared<Line>();
    const auto stream = reinterpret_cast<CUstream>(alone.get());
    lines[stream] = alone;
    const CUresult status =
        cuLaunchKernel(p->func, p->gridDimX, p->gridDimY, p->gridDimZ, p->blockDimX, p->blockDimY,
                       p->blockDimZ, p->sharedMemBytes, stream, p->kernelParams, p->extra);
    lines.erase(stream);
    require(status == CUDA_SUCCESS, "a node was given a launch that is not valid");
    --number("launches");
    ++number("updates");
    // Launches in flight keep the work that they had.
    const auto work = std::make_shared<Work>(*ready->work);
    (*work)[place] = std::move(alone->pending.front());
    ready->work = work;
  });
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  return driver_call([&] {
    require_no_capture();
    ++number("replays");
    enqueue(stream, [work = ready->work] {
      for (const std::function<void()>& each : *work) each();
    });
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return driver_call([&] { delete graph; });
}

CUresult cuGraphExecDestroy(CUgraphExec ready) {
  return driver_call([&] { delete ready; });
}
