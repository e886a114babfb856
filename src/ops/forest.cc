#include "ops/forest.h"

#include <algorithm>
#include <cmath>

#include "base/cancellation.h"
#include "ir/storable.h"
#include "ops/inference.h"

namespace unbent::ops {
namespace {

bool passes(const Forest& forest, const Forest::Branch& branch, double value) {
  using enum Forest::Test;
  if (branch.nan_is_true != 0 && std::isnan(value)) return true;
  switch (branch.test) {
    case AtMost:
      return value <= branch.threshold;
    case Below:
      return value < branch.threshold;
    case AtLeast:
      return value >= branch.threshold;
    case Above:
      return value > branch.threshold;
    case Equal:
      return value == branch.threshold;
    case Unequal:
      return value != branch.threshold;
    default:
      const double* first = forest.members.begin() + branch.members.first;
      return std::count(first, first + branch.members.count, value) > 0;
  }
}

template <class T>
void score_row(const ScoreForest& op, const T* features, T* scores, WorkMeter& meter) {
  const Forest& forest = op.forest;
  meter.add(op.targets);
  std::fill_n(scores, op.targets, static_cast<T>(blank_score(op.reduction)));
  for (int32_t link : forest.roots) {
    while (link >= 0) {
      const Forest::Branch& branch = forest.branches[link];
      meter.add(1 + branch.members.count);
      link = passes(forest, branch, features[branch.feature]) ? branch.if_true : branch.if_false;
    }
    const Forest::Range leaf = forest.leaves[~link];
    meter.add(1 + leaf.count);
    for (const Forest::Vote& vote : std::span(forest.votes.begin() + leaf.first, leaf.count)) {
      T& score = scores[vote.target];
      const auto weight = static_cast<T>(vote.weight);
      score = op.reduction == Reduction::Sum   ? score + weight
              : op.reduction == Reduction::Min ? std::min(score, weight)
                                               : std::max(score, weight);
    }
  }
}

/// Ranges must follow each other, so that no work on all of them outgrows the list.
void expect_next(const Forest::Range& range, int64_t& used, int64_t size, std::string_view what) {
  if (range.count < 0 || range.first != used || used + range.count > size)
    fail("expected {} from {} up to {}, found {} from {}", what, used, size, range.count, range.first);
  used += range.count;
}

/// Gives the last feature that is tested.
int64_t check_forest(const Forest& forest, int64_t targets) {
  const auto check_link = [&](int64_t link, int64_t least) {
    if (link < 0 && ~link >= forest.leaves.size())
      fail("a tree refers to leaf {}, of {}", ~link, forest.leaves.size());
    if (link >= 0 && (link < least || link >= forest.branches.size()))
      fail("a tree refers to node {}, not one from {} up to {}", link, least, forest.branches.size());
  };
  for (const int32_t root : forest.roots) check_link(root, 0);
  int64_t last_feature = -1;
  int64_t members = 0;
  for_each_polled(0, forest.branches.size(), [&](int64_t i) {
    const Forest::Branch& branch = forest.branches[i];
    check_link(branch.if_true, i + 1);
    check_link(branch.if_false, i + 1);
    if (branch.test < Forest::Test::AtMost || branch.test > Forest::Test::Member)
      fail("{} is no mode of a node", static_cast<int>(branch.test));
    expect_next(branch.members, members, forest.members.size(), "members");
    if (branch.feature < 0) fail("a tree tests feature {}", branch.feature);
    last_feature = std::max<int64_t>(last_feature, branch.feature);
  });
  int64_t votes = 0;
  for (const Forest::Range& leaf : forest.leaves) expect_next(leaf, votes, forest.votes.size(), "votes");
  for (const Forest::Vote& vote : forest.votes) {
    if (vote.target < 0 || vote.target >= targets)
      fail("a leaf votes for target {}, of {}", vote.target, targets);
  }
  return last_feature;
}

}  // namespace

double blank_score(Reduction reduction) {
  return reduction == Reduction::Min ? HUGE_VAL : reduction == Reduction::Max ? -HUGE_VAL : 0;
}

ScoreForest::ScoreForest(Forest trees, int64_t targets, Reduction reduction)
    : forest(std::move(trees)), targets(targets), reduction(reduction), fingerprint(forest.fingerprint()) {}

Facts ScoreForest::infer(Inference& in) const {
  expect_tensors(in, 1);
  if (in[0].dtype != DType::F64) expect_dtype(in[0], DType::F32, "the features");
  expect_rank(in[0], 2, "the features");
  if (reduction != Reduction::Sum && reduction != Reduction::Min && reduction != Reduction::Max)
    fail("votes must be reduced by Sum, Min or Max");
  require_within(in, targets, 1, INT32_MAX, "the number of targets");
  const int64_t last_feature = check_forest(forest, targets);
  in.require(less(last_feature, in[0].shape[1]), "a tree tests feature {}, of {}",
             {last_feature, in[0].shape[1]});
  return {tensor_fact(in[0].dtype, {in[0].shape[0], targets})};
}

std::vector<Datum> ScoreForest::evaluate(const Evaluation& call) const {
  const Tensor x = call.dense(0);
  const Tensor out = call.allocate();
  const auto score_rows = [&]<class T>(T /*type*/) {
    WorkMeter meter;
    for (int64_t row = 0; row < x.shape()[0]; ++row)
      score_row(*this, x.data<T>() + row * x.shape()[1], out.data<T>() + row * targets, meter);
  };
  x.dtype() == DType::F32 ? score_rows(float{}) : score_rows(double{});
  return {out};
}

const Storable kStorable{ScoreForest({}, 1, Reduction::Sum)};

}  // namespace unbent::ops
