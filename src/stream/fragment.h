#pragma once

#include <set>

#include "ir/builder.h"
#include "stream/timeline.h"

namespace unbent::stream {

/// What a parameter of a fragment takes.
struct Argument {
  enum class Kind : uint8_t {
    /// A tensor that is there for its shape: [steps in the chunk], or [`length` for the whole input].
    Steps,
    Length,
    /// The others have an index: of the model's inputs, of the stream's queues or of its states.
    Input,
    Queue,
    State,
  };

  Kind kind = Kind::Steps;
  int index = 0;
  Dim length;
};

/// Where a stream keeps the values that no fragment can compute: inputs, and final states.
using Holdings = std::map<const Value*, Argument>;

/// A new graph that does a part of the work of a timeline's. Symbols mean the same in both.
class Fragment {
 public:
  Fragment(const Timeline& timeline, const Holdings& holdings);

  Value* add_parameter(Argument argument, Fact fact);
  /// The number of steps in the chunk, at least 1.
  Dim steps();

  /// A value that is not timed, and all that it takes to compute it.
  Value* copy(Value* value);
  /// Makes `node`'s operands that are not timed, and its symbols that the clock does not know, available.
  void prepare_for(const Node& node);

  /// Copies a node into an inner region. What it takes must have been copied or matched.
  void copy_node(const Node& node, Region* into);
  /// Says what stands for a value of the source.
  void match(const Value* source, Value* copied) { copies_[source] = copied; }
  Value* matched(const Value* source);

  const std::vector<Argument>& arguments() const { return arguments_; }
  /// Ends the fragment.
  std::unique_ptr<Graph> finish(const Values& results);

 private:
  void copy_all(Needs needs);
  std::vector<const Node*> checks_before(const Node& node) const;

  const Timeline& timeline_;
  const Holdings& holdings_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  std::vector<Argument> arguments_;
  std::map<const Value*, Value*> copies_;
  std::set<const Node*> copied_nodes_;
  std::optional<Dim> steps_;

 public:
  /// Adds at the end of the root.
  Builder b{*graph_, graph_->root()};
};

}  // namespace unbent::stream
