#pragma once

#include <unbent/stream.h>

#include "compile/stages.h"
#include "stream/plan.h"

namespace unbent::stream {

/// The time axis of each streamed input, by its place among the model's inputs.
using Axes = std::map<int, int>;

/// Makes the plans of one session, and keeps the last few for its other streams. Safe to share between
/// threads.
class Plans {
 public:
  explicit Plans(const Stages& stages) : stages_(stages) {}

  const onnx::Model& model() const { return stages_.model(); }
  const Compiler& compiler() const { return stages_.compiler(); }

  /// From declarations alone, with 1 for each size that they leave open. It has only its outline.
  /// Throws Error if the model cannot stream.
  std::shared_ptr<const Plan> draft(const Axes& axes);
  /// For these inputs, of which the streamed ones are Clock::kLong frames long, and are not read.
  std::shared_ptr<const Plan> plan(const Axes& axes, std::span<const Datum> inputs);

 private:
  using Cache = GuardedCache<const Plan, Axes>;

  static constexpr size_t kMostPlans = 16;

  Cache::Guarded make(const Axes& axes, std::span<const Datum> inputs, bool is_draft) const;

  const Stages& stages_;
  Cache drafts_{kMostPlans};
  Cache plans_{kMostPlans};
};

/// Throws Error for an unknown input or axis, and if the model cannot stream.
Stream open(std::shared_ptr<Plans> plans, const std::map<std::string, int>& axes, size_t memory_limit);

}  // namespace unbent::stream
