#pragma once

#include <unbent/session.h>

namespace unbent {

/// The outputs that one run asks for, and the caller's buffers for them.
class OutputRequest {
 public:
  /// No `names` means all of `outputs`. The arguments must outlive it. Throws Error for an unknown name, and
  /// for a buffer that no output of a session on `device` could be written to.
  OutputRequest(const std::vector<ValueInfo>& outputs, const std::vector<std::string>& names,
                const Buffers& buffers, int device);

  /// The positions of the outputs to compute, in order and with no repeats. Empty if that is all of them.
  const std::vector<size_t>& subset() const { return subset_; }

  /// For each output to compute, its buffer if Executable::run_into may have that with these inputs, and else
  /// null. Empty if there are no buffers. Throws Error for one with strides that it may not have.
  std::vector<const Tensor*> direct_buffers(std::span<const Datum> inputs) const;

  /// Takes the computed outputs, fills the buffers that the run has not, and gives a result for each name.
  /// Throws Error if an output is unlike its buffer.
  std::vector<Datum> answer(std::vector<Datum> computed, uintptr_t stream) const;

 private:
  struct Wanted {
    const std::string* name;
    /// Among the outputs to compute.
    size_t place;
    const Tensor* buffer;
  };

  /// Empty for all the outputs in order, with no buffers.
  std::vector<Wanted> wanted_;
  std::vector<size_t> subset_;
  size_t computed_count_ = 0;
  const Buffers& buffers_;
};

}  // namespace unbent
