#include "backends/cuda/recorder.h"

#include <algorithm>

extern "C" {
unbent::cuda::CommandCounts unbent_cuda_commands;
}

namespace unbent::cuda {
namespace {

constexpr int kSmallestBatch = 16;
constexpr size_t kMostGraphs = 1024;

}  // namespace

bool Recorder::is_full() const {
  // An idle GPU gets a small batch soon, and works on it while the host gathers larger ones.
  constexpr int kMostDoublings = 4;
  return batch_.size() >= kSmallestBatch << std::min(in_flight_, kMostDoublings);
}

bool Recorder::is_worth_a_graph() const { return batch_.size() >= kSmallestBatch; }

void Recorder::flush() {
  if (batch_.size() == 0) return;
  const std::unique_ptr<Batch, void (*)(Batch*)> cleared_in_any_case(&batch_,
                                                                     [](Batch* done) { done->clear(); });
  ++in_flight_;
  const Gpu::Current current(gpu_);
  BatchGraph* graph = batch_.size() > 1 ? find_graph() : nullptr;
  if (graph == nullptr) {
    unbent_cuda_commands.issued += batch_.size();
    return batch_.issue(stream_);
  }
  unbent_cuda_commands.updated += graph->update(batch_);
  unbent_cuda_commands.replayed += batch_.size();
  graph->launch(stream_);
}

BatchGraph* Recorder::find_graph() {
  const Digest digest = batch_.digest();
  if (const auto found = steady_.find(digest); found != steady_.end()) {
    found->second.last_run = run_;
    return &found->second.graph;
  }
  if (forms_.size() > kMostGraphs) forms_.clear();
  Form& form = forms_[batch_.form()];
  const bool is_steady = has_become_steady(digest);
  if (form.delay > 0) {
    --form.delay;
  } else if (!form.graph) {
    form.graph = try_capture(form);
  } else if (is_steady && !form.graph->holds(batch_) && steady_.size() < kMostGraphs) {
    if (std::optional<BatchGraph> own = try_capture(form))
      return &steady_.emplace(digest, Steady{std::move(*own), run_}).first->second.graph;
  }
  return form.graph ? &*form.graph : nullptr;
}

/// A graph of its own costs as much as many updates, so chance repeats get none.
bool Recorder::has_become_steady(const Digest& digest) {
  constexpr int kComings = 3;
  if (comings_.size() > kMostGraphs && !comings_.contains(digest)) return false;
  const auto earlier = earlier_comings_.find(digest);
  int& count =
      comings_.try_emplace(digest, earlier != earlier_comings_.end() ? earlier->second : 0).first->second;
  count = std::min(count + 1, kComings);
  return count == kComings;
}

/// Nothing ran if it fails. A fault of the batch's own comes again when it is issued.
std::optional<BatchGraph> Recorder::try_capture(Form& form) {
  constexpr int kMostDoublings = 20;
  try {
    return BatchGraph(gpu_, batch_, stream_);
  } catch (const Error&) {
    form.delay = (int64_t{1} << std::min(form.failures++, kMostDoublings)) - 1;
    return std::nullopt;
  }
}

void Recorder::begin_run() {
  if (steady_.size() == kMostGraphs)
    std::erase_if(steady_, [&](const auto& entry) { return entry.second.last_run < run_; });
  earlier_comings_ = std::exchange(comings_, {});
  in_flight_ = 0;
  ++run_;
}

void Recorder::forget() {
  forms_.clear();
  steady_.clear();
}

}  // namespace unbent::cuda
