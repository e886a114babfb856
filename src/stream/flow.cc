#include "stream/flow.h"

#include <algorithm>

#include "ops/strided.h"

namespace unbent::stream {
namespace {

const Tensor& fitted(const Datum& datum, const Track& track) {
  const auto& frames = std::get<Tensor>(datum);
  if (frames.shape() != track.shape(frames.shape()[track.axis]))
    fail("the frames that are joined to the stream have another shape than its own");
  return frames;
}

}  // namespace

Tensor repeated(DType dtype, Shape shape, const void* element) {
  static constexpr int64_t kZero = 0;
  const size_t rank = shape.size();
  return Tensor::view(dtype, std::move(shape), element != nullptr ? element : &kZero, Shape(rank, 0));
}

Flow::Flow(std::shared_ptr<const Plan> plan, std::vector<Datum> inputs)
    : plan_(std::move(plan)),
      inputs_(std::move(inputs)),
      states_(plan_->state_count),
      started_(plan_->segments.size()),
      steps_taken_(plan_->segments.size()) {
  for (const QueuePlan& stated : plan_->queues) queues_.emplace_back(stated.track);
}

bool Flow::has_states_for(const CompiledFragment& fragment) const {
  return std::ranges::all_of(fragment.arguments, [&](const Argument& argument) {
    return argument.kind != Argument::Kind::State || std::holds_alternative<Tensor>(states_[argument.index]);
  });
}

bool Flow::try_start(size_t index, std::vector<Tensor>& outputs, RunControl& control) {
  const Segment& segment = plan_->segments[index];
  if (started_[index] || !has_states_for(segment.start)) return started_[index];
  std::vector<Datum> first = run(segment.start, 0, control);
  for (size_t i = 0; i < first.size(); ++i) states_[segment.first_states[i]] = std::move(first[i]);
  for (const int queue : segment.queues) {
    const QueuePlan& stated = plan_->queues[queue];
    if (stated.prefix >= 0) queues_[queue].prepend(fitted(states_[stated.prefix], stated.track));
    queues_[queue].drop(stated.skip);
  }
  for (const int channel : segment.channels) {
    const Channel& stated = plan_->channels[channel];
    if (stated.prefix >= 0) deliver(channel, fitted(states_[stated.prefix], stated.track), outputs);
  }
  started_[index] = true;
  return true;
}

std::vector<Datum> Flow::run(const CompiledFragment& fragment, int64_t steps, RunControl& control) const {
  std::vector<Datum> arguments;
  arguments.reserve(fragment.arguments.size());
  for (const auto& [kind, index, length] : fragment.arguments) {
    if (kind == Argument::Kind::Queue) {
      const QueuePlan& queue = plan_->queues[index];
      arguments.emplace_back(queues_[index].front((steps - 1) * queue.stride + queue.size));
    } else if (kind == Argument::Kind::Input || kind == Argument::Kind::State) {
      arguments.push_back((kind == Argument::Kind::Input ? inputs_ : states_)[index]);
    } else {
      arguments.emplace_back(
          repeated(DType::U8, {kind == Argument::Kind::Steps ? steps : plan_->clock.at(length, length_)}));
    }
  }
  if (!fragment.executable) return arguments;
  return fragment.executable->run(arguments, control);
}

void Flow::deliver(int channel, const Tensor& frames, std::vector<Tensor>& outputs) {
  for (const int queue : plan_->channels[channel].queues) queues_[queue].append(frames);
  for (const int output : plan_->channels[channel].outputs) {
    Tensor& given = outputs[output];
    const int axis = plan_->channels[channel].track.axis;
    given = given.shape()[axis] == 0 ? frames.clone() : ops::concatenated(std::array{given, frames}, axis);
  }
}

void Flow::advance(size_t index, std::vector<Tensor>& outputs, RunControl& control) {
  const Segment& segment = plan_->segments[index];
  if (!try_start(index, outputs, control) || !has_states_for(segment.fragment)) return;
  int64_t steps = plan_->clock.at(segment.steps, length_) - steps_taken_[index];
  for (const int queue : segment.queues) {
    const int64_t spare = queues_[queue].size() - plan_->queues[queue].size;
    steps = std::min(steps, spare < 0 ? 0 : spare / plan_->queues[queue].stride + 1);
  }
  if (steps <= 0) return;
  std::vector<Datum> results = run(segment.fragment, steps, control);
  auto result = results.begin();
  for (const int channel : segment.channels) deliver(channel, std::get<Tensor>(*result++), outputs);
  for (const int state : segment.states) states_[state] = std::move(*result++);
  for (const int queue : segment.queues)
    queues_[queue].drop(segment.once ? INT64_MAX : steps * plan_->queues[queue].stride);
  steps_taken_[index] += steps;
}

std::vector<Tensor> Flow::push(const std::map<int, const Tensor*>& chunks, int64_t length,
                               RunControl& control) {
  std::vector<Tensor> outputs = plan_->outline.nothing;
  if (length == 0) return outputs;
  length_ += length;
  for (const auto& [input, channel] : plan_->input_channels) deliver(channel, *chunks.at(input), outputs);
  for (size_t segment = 0; segment < plan_->segments.size(); ++segment) advance(segment, outputs, control);
  return outputs;
}

void Flow::pad_end(int queue, RunControl& control) {
  const QueuePlan& stated = plan_->queues[queue];
  if (stated.fill >= 0) {
    const Shape shape = stated.track.shape(plan_->clock.at(stated.after, length_));
    queues_[queue].append(repeated(stated.track.dtype, shape, std::get<Tensor>(states_[stated.fill]).data()));
  }
  if (stated.suffix && has_states_for(*stated.suffix))
    queues_[queue].append(fitted(run(*stated.suffix, 0, control)[0], stated.track));
}

std::vector<Tensor> Flow::finish(RunControl& control) {
  std::vector<Tensor> outputs = plan_->outline.nothing;
  if (length_ == 0) return outputs;
  const auto value_of = [&](const Dim& size) { return plan_->clock.at(size, length_); };
  for (const Check& check : plan_->checks) {
    if (value_of(check.condition) != 0) continue;
    fail("the model cannot take a stream of {} frames: {}", length_,
         explain(check, [&](const Dim& size) { return std::to_string(value_of(size)); }));
  }
  for (size_t index = 0; index < plan_->segments.size(); ++index) {
    const Segment& segment = plan_->segments[index];
    if (try_start(index, outputs, control)) {
      for (const int queue : segment.queues) pad_end(queue, control);
    }
    advance(index, outputs, control);
    if (steps_taken_[index] != value_of(segment.steps)) {
      fail(
          "the model cannot take a stream of {} frames: node '{}' must take {} steps, and had the input for "
          "{}",
          length_, segment.name, value_of(segment.steps), steps_taken_[index]);
    }
  }
  if (!has_states_for(plan_->end)) fail("the model cannot take a stream of only {} frames", length_);
  std::vector<Datum> untimed = run(plan_->end, 0, control);
  auto next = untimed.begin();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!plan_->outline.output_axes[i]) outputs[i] = std::get<Tensor>(std::move(*next++));
  }
  return outputs;
}

}  // namespace unbent::stream
