#pragma once

#include "base/run_control.h"

namespace unbent {

inline int64_t count_starting_at(std::span<const Datum> inputs, const Tensor& buffer) {
  int64_t count = 0;
  for (const Datum& input : inputs) {
    const auto* tensor = std::get_if<Tensor>(&input);
    count += tensor != nullptr && tensor->data() == buffer.data() ? 1 : 0;
  }
  return count;
}

/// A compiled graph. Any number of threads may run one at once.
class Executable {
 public:
  virtual ~Executable() = default;

  /// The inputs must be aligned to their element size, and agree with the facts of the graph's
  /// parameters. Outputs are dense and share memory with nothing else.
  virtual std::vector<Datum> run(std::span<const Datum> inputs, RunControl& control) const = 0;

  /// As `run`, with a buffer or null for each output. An output that is like its buffer may be written there,
  /// and is then that buffer. Buffers are aligned, and overlap no other. One that starts where a single input
  /// does may overlap it, and have its strides; the rest overlap no input, and are dense if on the host.
  virtual std::vector<Datum> run_into(std::span<const Datum> inputs,
                                      std::span<const Tensor* const> /*buffers*/, RunControl& control) const {
    return run(inputs, control);
  }
};

}  // namespace unbent
