#pragma once

#include "passes/rewriter.h"

namespace unbent::cuda {

/// Concats onto the states of a loop, in one launch. Inputs: each state, and then what joins it.
struct Appends final : Op {
  struct Append {
    void fields(Fields& f) { f("axis", axis)("shape", shape); }

    int axis = 0;
    /// Of the result.
    Dims shape;
  };

  std::string_view name() const override { return "Appends"; }
  void fields(Fields& f) override { f("", each)("reserves", reserves); }
  Facts infer(Inference& in) const override;
  bool may_fold() const override { return false; }

  std::vector<Append> each;
  /// If set, the one state is the only input. It grows by so much, which its reader writes.
  std::optional<Dim> reserves;
};

/// A Concat from an input to an output, which may be the same memory of the caller's.
bool grows_a_cache(const Node& node);

/// Joins the Concats whose results only the next iteration reads.
void join_appends(passes::Rewriter& rewriter);

}  // namespace unbent::cuda
