#pragma once

#include <future>

#include "base/shared_bytes.h"

namespace unbent {

/// What an engine file says besides the model. An ONNX file leaves it as it is.
struct EngineSettings {
  bool fp16 = false;
  /// The text of a timing cache.
  std::string timings;
  /// The cache of optimised graphs, which is checked as it is read.
  SharedBytes graphs;
  /// The checksum of the weights, while a thread computes it.
  std::shared_future<void> weights_check;

  /// Waits for that, and throws Error if they are damaged.
  void expect_intact() const {
    if (weights_check.valid()) weights_check.get();
  }
};

}  // namespace unbent
