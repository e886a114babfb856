#include "stream/timeline.h"

#include <algorithm>

#include "base/blanks.h"
#include "ir/core_ops.h"
#include "ops/map.h"
#include "ops/views.h"
#include "stream/rules.h"

namespace unbent::stream {

Shape Track::shape(int64_t frames) const {
  Shape shape = frame;
  shape[axis] = frames;
  return shape;
}

Dims Track::dims(const Dim& frames) const {
  Dims dims(frame.begin(), frame.end());
  dims[axis] = frames;
  return dims;
}

std::string name_in_model(const Graph& graph, const Node& node) {
  return node.sources.empty() ? std::string(node.op->name()) : graph.source_name(node.sources.front());
}

Timeline::Timeline(Graph& graph, Clock clock, const std::map<const Value*, int>& streamed)
    : graph_(graph), clock_(std::move(clock)) {
  for (const auto& [value, axis] : streamed) {
    timings_[value] = Timing::Timed;
    tracks_[value] = track_of(*graph.root()->yield, value, axis);
  }
  for (Node* node : graph.root()->nodes()) place(node);
}

Timing Timeline::timing(const Value* value) const {
  const auto found = timings_.find(value);
  return found != timings_.end() ? found->second : Timing::Static;
}

bool Timeline::is_data(int symbol) const {
  const Value* binder = graph_.symbol_value(symbol);
  return !clock_.knows(symbol) && (binder == nullptr || binder->producer != nullptr);
}

Timing Timeline::symbol_timing(int symbol) const {
  if (clock_.knows(symbol)) return Timing::Final;
  return is_data(symbol) ? timing(graph_.symbol_value(symbol)) : Timing::Static;
}

Timing Timeline::timing(const Node& node) const {
  const Needs needs = needs_of(graph_, &node);
  Timing latest = Timing::Static;
  for (const Value* value : needs.values) latest = std::max(latest, timing(value));
  for (const int symbol : needs.symbols) latest = std::max(latest, symbol_timing(symbol));
  return latest;
}

void Timeline::refuse(const Node& node, std::string_view reason) const {
  fail("cannot stream node '{}': {}", name_in_model(graph_, node), reason);
}

int64_t Timeline::settle(const Node& node, const Dim& size, std::string_view what, const Dim& excused) {
  const std::optional<int64_t> value = clock_.settled(size);
  if (!value || std::ranges::any_of(size.symbols(), [this](int symbol) { return is_data(symbol); })) {
    refuse(node, fmt::format("{} depends on {}", what, value ? "data" : "the length of the whole input"));
  }
  if (clock_.affects(size)) {
    checks_.push_back({either(equal(size, *value), excused),
                       fmt::format("node '{}': {} is not what it is for longer inputs",
                                   name_in_model(graph_, node), what)});
  }
  return *value;
}

std::optional<int> Timeline::time_axis(const Node& node, const Dims& shape) const {
  std::optional<int> found;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (clock_.growth(shape[axis]) <= 0) continue;
    if (found) refuse(node, "it relates each frame to every other");
    found = axis;
  }
  return found;
}

Track Timeline::track_of(const Node& node, const Value* value, int axis) const {
  if (value->dtype() == DType::String) refuse(node, "its frames are strings");
  Dims shape = value->shape();
  if (const std::optional<Elements>& elements = value->fact.elements) {
    if (elements->rank != Elements::Rank::Known) refuse(node, "the frames that it collects differ in rank");
    for (const std::optional<Dim>& size : elements->shape) {
      if (!size) refuse(node, "the frames that it collects differ in shape");
      shape.push_back(*size);
    }
  }
  Track track{axis, value->dtype(), Shape(shape.size(), 1), shape[axis]};
  for (int other = 0; other < std::ssize(shape); ++other) {
    const std::optional<int64_t> size = other == axis ? 1 : clock_.settled(shape[other]);
    if (!size ||
        std::ranges::any_of(shape[other].symbols(), [this](int symbol) { return is_data(symbol); })) {
      refuse(node, "the shape of its frames is not fixed");
    }
    track.frame[other] = *size;
  }
  return track;
}

void Timeline::place(Node* node) {
  Timing latest = timing(*node);
  if (const auto* require = node->as<Require>();
      require != nullptr && clock_.affects(require->check.condition)) {
    Check check = require->check;
    if (!std::ranges::all_of(check.condition.symbols(), [this](int symbol) { return clock_.knows(symbol); }))
      return;
    if (clock_.settled(check.condition) == 0 && clock_.at(check.condition, Clock::kLong) == 0) {
      refuse(*node, "it limits the length of the input");
    }
    check.message = fmt::format("node '{}': {}", escape_blanks(name_in_model(graph_, *node)), check.message);
    checks_.push_back(std::move(check));
    return;
  }
  // These two make frames out of nothing but the length.
  const bool may_make_frames =
      node->as<ops::Iota>() != nullptr ||
      (node->as<ops::Expand>() != nullptr && timing(node->inputs[0]) == Timing::Static);
  if (may_make_frames && time_axis(*node, node->output()->shape())) latest = Timing::Timed;
  if (latest == Timing::Timed) return add_rule(*node, find_rule(*this, *node));
  for (const Value* output : node->outputs) timings_[output] = latest;
}

void Timeline::add_rule(const Node& node, Rule rule) {
  for (const Read& read : rule.reads) {
    if (!rule.once && clock_.growth(track(read.source).length) != read.stride * clock_.growth(rule.steps)) {
      refuse(node, "it does not keep pace with its input");
    }
  }
  for (const Value* state : rule.initial) {
    if (timing(state) != Timing::Static) refuse(node, "its first state depends on the streamed input");
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Value* output = node.outputs[i];
    const int axis = rule.outputs[i].axis;
    timings_[output] = axis >= 0 ? Timing::Timed : rule.once ? Timing::Static : Timing::Final;
    if (axis < 0) continue;
    const Value* prefix = rule.outputs[i].prefix;
    const Dim length = rule.steps * rule.frames_per_step + (prefix != nullptr ? prefix->dim(axis) : 0);
    // A counter among the states may be what binds it.
    if (const Dim& size = output->dim(axis);
        size.kind() == Dim::Kind::Symbol && graph_.symbol_value(size.symbol_id())->producer == &node) {
      clock_.define(size.symbol_id(), length);
    }
    if (node.as<Loop>() != nullptr && settle(node, output->dim(axis) - length, "its last frame") != 0)
      refuse(node, "it leaves frames at the end unwritten");
    tracks_[output] = track_of(node, output, axis);
  }
  rules_[&node] = std::move(rule);
  timed_nodes_.push_back(&node);
}

}  // namespace unbent::stream
