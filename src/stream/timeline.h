#pragma once

#include <functional>

#include "ir/graph.h"
#include "stream/clock.h"

// What each value and node of a graph has to do with time.

namespace unbent::stream {

class Fragment;

enum class Timing : uint8_t {
  /// Known from the start, or once the first few frames have come.
  Static,
  /// Known once the input ends: a final state, a length, or what is made of those.
  Final,
  /// Made of frames, which come one after another.
  Timed,
};

/// The frames of a timed value. Those of a sequence are its elements, stacked on a new first axis.
struct Track {
  int axis = 0;
  DType dtype = DType::F32;
  /// With 1 on the time axis.
  Shape frame;
  /// For the whole input.
  Dim length;

  Shape shape(int64_t frames) const;
  Dims dims(const Dim& frames) const;
};

/// Step i of a node reads `size` frames from `skip + i * stride` on. It reads `prefix`, then `source`,
/// then `after` frames of the scalar `fill`, then `suffix`. Each may be null, and only the suffix final.
struct Read {
  Value* source = nullptr;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t skip = 0;
  Value* prefix = nullptr;
  Value* fill = nullptr;
  Dim after;
  Value* suffix = nullptr;
  /// If set, step i reads frame i, and there are as many steps as frames.
  bool in_step = false;
};

/// How a timed node runs on some steps at a time.
struct Rule {
  /// An output is either timed, with an axis, or the last value of a state.
  struct Output {
    int axis = -1;
    int state = -1;
    /// Static frames that come before those of the steps.
    Value* prefix = nullptr;
  };

  /// For the whole input.
  Dim steps;
  int64_t frames_per_step = 1;
  std::vector<Read> reads;
  /// Static values that start the states, which go from each chunk of steps to the next.
  Values initial;
  std::vector<Output> outputs;
  /// Adds a chunk's work, given what each read gives it. Gives the timed outputs in their places, and
  /// replaces the states. It may add some, which no step reads.
  std::function<Values(Fragment& fragment, const Values& frames, Values& states)> build;
  /// If set, it takes one step, and its outputs are static.
  bool once = false;
};

class Timeline {
 public:
  /// Throws Error, naming the node, if one cannot run on a stream. It may add to the graph.
  Timeline(Graph& graph, Clock clock, const std::map<const Value*, int>& streamed);

  Graph& graph() const { return graph_; }
  const Clock& clock() const { return clock_; }

  Timing timing(const Value* value) const;
  Timing symbol_timing(int symbol) const;
  Timing timing(const Node& node) const;
  const Track& track(const Value* value) const { return tracks_.at(value); }

  /// In the order of the graph.
  const std::vector<const Node*>& timed_nodes() const { return timed_nodes_; }
  const Rule& rule(const Node* node) const { return rules_.at(node); }

  /// Conditions on the length of the whole input.
  const std::vector<Check>& checks() const { return checks_; }

  /// The value that a size has for long inputs, which `checks` then demands unless `excused` holds.
  /// Refuses the node, saying that `what` depends on the length, if there is none.
  int64_t settle(const Node& node, const Dim& size, std::string_view what, const Dim& excused = 0);

  /// The one axis whose size follows the length of the input, if any.
  std::optional<int> time_axis(const Node& node, const Dims& shape) const;

  [[noreturn]] void refuse(const Node& node, std::string_view reason) const;

 private:
  void place(Node* node);
  void add_rule(const Node& node, Rule rule);
  Track track_of(const Node& node, const Value* value, int axis) const;
  bool is_data(int symbol) const;

  Graph& graph_;
  Clock clock_;
  std::map<const Value*, Timing> timings_;
  std::map<const Value*, Track> tracks_;
  std::map<const Node*, Rule> rules_;
  std::vector<const Node*> timed_nodes_;
  std::vector<Check> checks_;
};

/// The name of the model's node that this one stands for.
std::string name_in_model(const Graph& graph, const Node& node);

}  // namespace unbent::stream
