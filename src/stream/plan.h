#pragma once

#include "compile/compiler.h"
#include "stream/fragment.h"

// A model cut where frames have to wait: before each window, and where a value has several readers.

namespace unbent::stream {

struct CompiledFragment {
  /// Null for one that hands on its arguments as they are.
  std::shared_ptr<const Executable> executable;
  std::vector<Argument> arguments;
};

/// Where the frames of a timed value go.
struct Channel {
  Track track;
  std::vector<int> queues;
  std::vector<int> outputs;
  /// The state that holds its first frames, or -1.
  int prefix = -1;
};

/// A Read, with the states that hold its prefix and its fill, or -1.
struct QueuePlan {
  Track track;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t skip = 0;
  int prefix = -1;
  int fill = -1;
  Dim after;
  std::optional<CompiledFragment> suffix;
};

/// Nodes that take their steps together. The fragment gives the frames of `channels`, then `states`.
struct Segment {
  std::string name;
  Dim steps;
  std::vector<int> queues;
  std::vector<int> channels;
  std::vector<int> states;
  CompiledFragment fragment;
  /// Gives `first_states`, once the states that it takes are there.
  CompiledFragment start;
  std::vector<int> first_states;
  bool once = false;
};

/// What a stream's user sees of it.
struct Outline {
  int64_t delay = 0;
  std::vector<std::optional<int>> output_axes;
  /// Each output, with no frames.
  std::vector<Tensor> nothing;
};

/// Holds nothing of the graph. Immutable.
struct Plan {
  Clock clock;
  std::vector<Check> checks;
  Outline outline;
  std::vector<Channel> channels;
  /// The channel of each streamed input that is used, by its place among the model's inputs.
  std::map<int, int> input_channels;
  std::vector<QueuePlan> queues;
  /// Each reads only what earlier ones give.
  std::vector<Segment> segments;
  int state_count = 0;
  /// Gives the outputs that are not timed.
  CompiledFragment end;
};

Outline outline_of(const Timeline& timeline);

/// `inputs` holds the place among the model's inputs of each parameter of the graph.
Plan compile_plan(const Timeline& timeline, std::span<const int> inputs, const Compiler& compiler);

}  // namespace unbent::stream
