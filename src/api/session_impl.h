#pragma once

#include "generate/decoder.h"
#include "stream/plans.h"

namespace unbent {

inline auto internals_of(const Session& session);

struct Session::Impl {
  using Subsets = GuardedCache<Stages, std::vector<size_t>>;

  static constexpr size_t kMostSubsets = 16;

  Impl(onnx::Model model, const SessionOptions& options);

  /// Takes what the model's engine file says too.
  static Session open(onnx::Model model, const SessionOptions& options);

  /// For what the API offers as free functions.
  static std::shared_ptr<Impl> of(const Session& session) { return session.impl_; }
  friend auto internals_of(const Session& session) { return of(session); }

  /// Null for no subset.
  std::shared_ptr<Stages> stages_for(const std::vector<size_t>& subset);

  Stages stages;
  /// For runs that ask for some of the outputs, by their positions.
  Subsets subsets{kMostSubsets};
  stream::Plans stream_plans{stages};
  generation::Decoders decoders{stages};
  size_t memory_limit;
  Precision precision;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> overridable_inputs;
  std::vector<ValueInfo> outputs;
};

}  // namespace unbent
