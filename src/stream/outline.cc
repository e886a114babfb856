#include <algorithm>
#include <numeric>
#include <ranges>

#include "stream/plan.h"

namespace unbent::stream {
namespace {

/// How many frames of each timed value are known after `length` frames of input.
std::map<const Value*, int64_t> known_after(const Timeline& timeline, int64_t length) {
  const Clock& clock = timeline.clock();
  std::map<const Value*, int64_t> known;
  for (const Value* input : timeline.graph().root()->params) known[input] = length;
  for (const Node* node : timeline.timed_nodes()) {
    const Rule& rule = timeline.rule(node);
    int64_t steps = clock.at(rule.steps, length);
    for (const Read& read : rule.reads) {
      const int64_t prefix =
          read.prefix != nullptr ? clock.at(read.prefix->dim(timeline.track(read.source).axis), length) : 0;
      steps = std::min(steps, (prefix + known.at(read.source) - read.skip - read.size) / read.stride + 1);
    }
    for (size_t i = 0; i < node->outputs.size(); ++i) {
      const auto& [axis, state, prefix] = rule.outputs[i];
      known[node->outputs[i]] =
          steps * rule.frames_per_step + (prefix != nullptr ? clock.at(prefix->dim(axis), length) : 0);
    }
  }
  return known;
}

/// Far from the start, where padding no longer matters. After upsampling, some frames wait longer than
/// others.
int64_t delay_of(const Timeline& timeline, const Value* output) {
  constexpr int64_t kMostPhases = 1024;
  const int64_t frames = timeline.clock().growth(timeline.track(output).length);
  const int64_t phases = std::min(frames / std::gcd(frames, Clock::kLong), kMostPhases);
  int64_t delay = 0;
  for (int64_t phase = 0; phase < phases; ++phase) {
    const auto is_unknown = [&](int64_t length) {
      return known_after(timeline, length).at(output) <= frames + phase;
    };
    const int64_t first = Clock::kLong + phase * Clock::kLong / frames + 1;
    if (!is_unknown(first + delay)) continue;
    const auto lengths = std::views::iota(first, 2 * Clock::kLong);
    delay = std::ranges::partition_point(lengths, is_unknown) - lengths.begin();
  }
  return delay;
}

}  // namespace

Outline outline_of(const Timeline& timeline) {
  Outline outline;
  for (const Value* output : timeline.graph().root()->results()) {
    if (timeline.timing(output) != Timing::Timed) {
      outline.output_axes.emplace_back();
      outline.nothing.emplace_back(output->dtype(), Shape{0});
      continue;
    }
    const Track& track = timeline.track(output);
    outline.output_axes.emplace_back(track.axis);
    outline.nothing.emplace_back(track.dtype, track.shape(0));
    outline.delay = std::max(outline.delay, delay_of(timeline, output));
  }
  return outline;
}

}  // namespace unbent::stream
