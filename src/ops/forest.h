#pragma once

#include "ir/op.h"

namespace unbent::ops {

struct Forest {
  enum class Test : uint8_t { AtMost, Below, AtLeast, Above, Equal, Unequal, Member };

  /// A link is the number of a branch, or the complement (~) of the number of a leaf.
  struct Branch {
    Test test = Test::AtMost;
    bool nan_is_true = false;
    int64_t feature = 0;
    double threshold = 0;
    int64_t if_true = 0;
    int64_t if_false = 0;
    std::vector<double> members;
  };

  std::vector<Branch> branches;
  /// A link for each tree.
  std::vector<int64_t> roots;
};

/// From features [n, count] to the int64 number of the leaf that each tree reaches, as [n, trees].
class FindLeaves final : public Op {
 public:
  /// Throws Error for a link to no branch or a negative feature. A cycle throws when a run enters it.
  explicit FindLeaves(Forest forest);

  std::string_view name() const override { return "FindLeaves"; }
  void fields(Fields& f) override;
  Facts infer(Inference& in) const override;
  std::vector<Datum> evaluate(const Evaluation& call) const override;
  bool can_fail() const override { return true; }

 private:
  Forest forest_;
  Digest digest_;
  int64_t last_feature_ = -1;
};

}  // namespace unbent::ops
