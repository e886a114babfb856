#pragma once

#include "ir/graph.h"

// The ops that the IR itself makes or must understand.

namespace unbent {

/// Ends a region; its inputs are the region's results.
struct Yield final : Op {
  std::string_view name() const override { return "Yield"; }
  Facts infer(Inference& /*in*/) const override { return {}; }
  bool has_effect() const override { return true; }
};

/// Throws Error unless a condition on sizes holds. No inputs or outputs.
struct Require final : Op {
  explicit Require(Check check, bool is_stated = false) : check(std::move(check)), is_stated(is_stated) {}

  std::string_view name() const override { return "Require"; }
  void fields(Fields& f) override { f("", check)("stated", is_stated, false); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool can_fail() const override { return true; }
  bool has_effect() const override { return true; }

  Check check;
  /// Whether the model asks for it. Any other serves an op, and may go when the op's branch or loop does.
  bool is_stated;
};

/// Whether it has a stated Require, however deep.
bool holds_stated_check(const Region* region);
/// Whether the node runs even if nothing uses its outputs.
bool has_effect(const Node& node);

/// Sizes as a tensor of int64, int32 or bool. No inputs.
struct SizeTensor final : Op {
  SizeTensor(DType dtype, Dims shape, Dims contents)
      : dtype(dtype), shape(std::move(shape)), contents(std::move(contents)) {}

  std::string_view name() const override { return "SizeTensor"; }
  void fields(Fields& f) override { f("dtype", dtype)("shape", shape)("contents", contents); }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;

  DType dtype;
  Dims shape;
  Dims contents;
};

/// Gives its input back, with a fresh symbol for each element.
struct ReadSizes final : Op {
  std::string_view name() const override { return "ReadSizes"; }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override { return {call.inputs[0]}; }
};

/// Runs its first region if `condition` is not zero, else its second, and gives that region's
/// results. It has no inputs and its regions no parameters. Added by `Graph::insert`, with a fresh
/// symbol for each size on which the branches disagree or that is bound inside one.
struct If final : Op {
  explicit If(Dim condition) : condition(std::move(condition)) {}

  std::string_view name() const override { return "If"; }
  void fields(Fields& f) override { f("", condition); }
  Facts infer(Inference& in) const override;

  Dim condition;
};

/// Runs its one region, which has no parameters, and gives its results. It has no inputs. A backend
/// makes one of nodes that it runs as a single kernel.
struct Group final : Op {
  explicit Group(std::string label) : label(std::move(label)) {}

  std::string_view name() const override { return "Group"; }
  void fields(Fields& f) override { f("", label); }
  Facts infer(Inference& in) const override;

  std::string label;
};

/// `for (iteration = 0, go = enter; go && iteration < trips; ++iteration, go = repeat) states = body(states)`
///
/// Inputs, the body's parameters, its results and the outputs are the states, one for one, with the
/// same dtypes and ranks. `repeat` may use symbols of the body. Added by `Graph::insert`, with a
/// fresh symbol on parameter and output for each size that may change.
struct Loop final : Op {
  Loop(Dim iteration, Dim trips, Dim enter, Dim repeat)
      : iteration(std::move(iteration)),
        trips(std::move(trips)),
        enter(std::move(enter)),
        repeat(std::move(repeat)) {}

  std::string_view name() const override { return "Loop"; }
  void fields(Fields& f) override {
    f("iteration", iteration)("trips", trips)("enter", enter)("repeat", repeat);
  }
  Facts infer(Inference& in) const override;

  Dim iteration;
  Dim trips;
  Dim enter;
  Dim repeat;
};

}  // namespace unbent
