#pragma once

#include <set>

#include "ir/builder.h"
#include "ir/copier.h"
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
  std::set<const Node*> copied_nodes_;
  std::optional<Dim> steps_;

 public:
  /// Adds at the end of the root.
  Builder b{*graph_, graph_->root()};
  /// From the timeline's graph into this one.
  Copier copier{timeline_.graph(), *graph_};
};

}  // namespace unbent::stream
