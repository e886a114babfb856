#pragma once

#include "ir/op.h"
#include "ops/flat_list.h"
#include "ops/reduction.h"

namespace unbent::ops {

/// Decision trees. A link is the number of a branch, or the complement (~) of the number of a leaf.
struct Forest {
  enum class Test : int16_t { AtMost, Below, AtLeast, Above, Equal, Unequal, Member };

  /// Some elements of another list.
  struct Range {
    int32_t first = 0;
    int32_t count = 0;
  };

  /// It links only to later branches, so there is no cycle. Several may link to one.
  struct Branch {
    double threshold = 0;
    Range members;
    int32_t feature = 0;
    int32_t if_true = 0;
    int32_t if_false = 0;
    Test test = Test::AtMost;
    int16_t nan_is_true = 0;
  };

  struct Vote {
    int64_t target = 0;
    double weight = 0;
  };

  std::string fingerprint() const { return fingerprint_of(roots, branches, members, leaves, votes); }
  void fields(Fields& f) { f("", roots)("", branches)("", members)("", leaves)("", votes); }

  /// A link for each tree.
  FlatList<int32_t> roots;
  FlatList<Branch> branches;
  FlatList<double> members;
  /// The votes of each.
  FlatList<Range> leaves;
  FlatList<Vote> votes;
};

/// From float32 or float64 features [rows, count] to scores [rows, targets] of that dtype: the Sum, Min or
/// Max of the votes of the leaves that a row reaches, tree after tree. With no vote it is `blank_score`.
struct ScoreForest final : Op {
  ScoreForest(Forest trees, int64_t targets, Reduction reduction);

  std::string_view name() const override { return "ScoreForest"; }
  void fields(Fields& f) override {
    f("reduction", reduction)("targets", targets)("forest", fingerprint).aside(forest);
  }
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  Sensitivity sensitivity(const Values& /*inputs*/, size_t /*input*/) const override {
    return Sensitivity::Jumps;
  }
  int input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const override {
    return output_axis == 0 ? 0 : kMixed;
  }

  Forest forest;
  int64_t targets;
  Reduction reduction;
  std::string fingerprint;
};

/// 0 for Sum, and an infinity for Min and Max.
double blank_score(Reduction reduction);

}  // namespace unbent::ops
