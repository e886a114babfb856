#pragma once

#include "stream/plans.h"

namespace unbent {

struct Session::Impl {
  Impl(onnx::Model model, const SessionOptions& options);

  Stages stages;
  stream::Plans stream_plans{stages};
  size_t memory_limit;
  Precision precision;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> overridable_inputs;
  std::vector<ValueInfo> outputs;
};

}  // namespace unbent
