#pragma once

#include "stream/plan.h"
#include "stream/queue.h"

namespace unbent::stream {

/// One pass of an input through a plan: the frames that wait, and the states.
class Flow {
 public:
  /// `inputs` are in the model's order; those that are not streamed must stay as they are.
  Flow(std::shared_ptr<const Plan> plan, std::vector<Datum> inputs);

  /// `chunks` are `length` frames of each streamed input, by its place among the model's inputs.
  std::vector<Tensor> push(const std::map<int, const Tensor*>& chunks, int64_t length, RunControl& control);
  std::vector<Tensor> finish(RunControl& control);

 private:
  std::vector<Datum> run(const CompiledFragment& fragment, int64_t steps, RunControl& control) const;
  bool has_states_for(const CompiledFragment& fragment) const;
  /// Says whether the segment has started, which it cannot before the first frames that it takes have come.
  bool try_start(size_t index, std::vector<Tensor>& outputs, RunControl& control);
  /// Takes every step that is known to be part of the whole, and whose frames are there.
  void advance(size_t index, std::vector<Tensor>& outputs, RunControl& control);
  void deliver(int channel, const Tensor& frames, std::vector<Tensor>& outputs);
  void pad_end(int queue, RunControl& control);

  std::shared_ptr<const Plan> plan_;
  std::vector<Datum> inputs_;
  std::vector<Datum> states_;
  std::vector<Queue> queues_;
  /// Of each segment.
  std::vector<bool> started_;
  std::vector<int64_t> steps_taken_;
  int64_t length_ = 0;
};

/// A tensor whose elements are all the one at `element`, or zero.
Tensor repeated(DType dtype, Shape shape, const void* element = nullptr);

}  // namespace unbent::stream
