// Decision trees of the domain ai.onnx.ml.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/cancellation.h"
#include "base/elements.h"
#include "onnx/import/operators/learning.h"
#include "ops/forest.h"

namespace unbent::onnx {
namespace {

using ops::Forest;
using ops::Reduction;

int32_t narrowed(int64_t number, std::string_view what) {
  if (number < 0 || number > INT32_MAX) fail("{} must be from 0 to {}, but is {}", what, INT32_MAX, number);
  return static_cast<int32_t>(number);
}

/// A list of reals, from the attribute or from its twin that holds a tensor.
std::vector<double> real_column(const Context& c, const std::string& name) {
  if (!c.has(name + "_as_tensor")) return {c.reals(name).begin(), c.reals(name).end()};
  if (!c.reals(name).empty()) fail("expected attribute {0} or {0}_as_tensor, found both", name);
  return to_reals(c.tensor(name + "_as_tensor"));
}

const Shape& column(const Context& c, const std::string& name, size_t count) {
  expect_count(name, c.integers(name).size(), count);
  return c.integers(name);
}

/// What both forms of the operators say alike of each node.
class NodeTests {
 public:
  NodeTests(const Context& c, std::vector<double> thresholds)
      : thresholds_(std::move(thresholds)),
        features_(column(c, "nodes_featureids", thresholds_.size())),
        nan_is_true_(c.integers("nodes_missing_value_tracks_true")) {
    if (!nan_is_true_.empty()) expect_count("nodes_missing_value_tracks_true", nan_is_true_.size(), size());
  }

  size_t size() const { return thresholds_.size(); }

  Forest::Branch branch(size_t node, Forest::Test test, int32_t if_true, int32_t if_false) const {
    return {.threshold = thresholds_[node],
            .feature = narrowed(features_[node], "the feature of a node"),
            .if_true = if_true,
            .if_false = if_false,
            .test = test,
            .nan_is_true = static_cast<int16_t>(!nan_is_true_.empty() && nan_is_true_[node] != 0)};
  }

 private:
  std::vector<double> thresholds_;
  const Shape& features_;
  const Shape& nan_is_true_;
};

/// The branches that the roots reach, each before those that it links to.
std::vector<int32_t> forward_order(const std::vector<Forest::Branch>& branches,
                                   const std::vector<int32_t>& roots) {
  enum Mark : uint8_t { kNew, kOpen, kDone };
  std::vector<Mark> marks(branches.size(), kNew);
  std::vector<int32_t> order;
  std::vector<int32_t> stack;
  const auto push = [&](int32_t link) {
    if (link >= std::ssize(branches)) fail("a tree refers to node {}, of {}", link, branches.size());
    if (link >= 0 && marks[link] == kOpen) fail("the branches of a tree form a cycle");
    if (link >= 0) stack.push_back(link);
  };
  std::ranges::for_each(roots, push);
  for (WorkMeter meter; !stack.empty(); meter.add()) {
    const int32_t top = stack.back();
    if (marks[top] == kNew) {
      marks[top] = kOpen;
      push(branches[top].if_true);
      push(branches[top].if_false);
      continue;
    }
    if (std::exchange(marks[top], kDone) == kOpen) order.push_back(top);
    stack.pop_back();
  }
  std::ranges::reverse(order);
  return order;
}

/// Takes branches in any order, with their ranges in `members`.
void add_trees(Forest& forest, const std::vector<Forest::Branch>& branches, const std::vector<int32_t>& roots,
               std::span<const double> members = {}) {
  const std::vector<int32_t> order = forward_order(branches, roots);
  std::vector<int32_t> places(branches.size());
  for (size_t i = 0; i < order.size(); ++i) places[order[i]] = static_cast<int32_t>(i);
  const auto moved = [&](int32_t link) { return link < 0 ? link : places[link]; };
  for (const int32_t root : roots) forest.roots.push_back(moved(root));
  for_each_polled(0, std::ssize(order), [&](int64_t i) {
    Forest::Branch branch = branches[order[i]];
    const std::span own = members.subspan(branch.members.first, branch.members.count);
    branch.members.first = static_cast<int32_t>(forest.members.size());
    for (const double member : own) forest.members.push_back(member);
    branch.if_true = moved(branch.if_true);
    branch.if_false = moved(branch.if_false);
    forest.branches.push_back(branch);
  });
}

/// TreeEnsemble lists branches and leaves apart, and links to them by position.
Forest read_linked_forest(const Context& c) {
  const NodeTests tests(c, to_reals(c.tensor("nodes_splits")));
  const Shape modes = to_integers(c.tensor("nodes_modes"));
  expect_count("nodes_modes", modes.size(), tests.size());
  const auto links = [&](const std::string& side) {
    const Shape& numbers = column(c, "nodes_" + side + "nodeids", tests.size());
    const Shape& is_leaf = column(c, "nodes_" + side + "leafs", tests.size());
    return [&numbers, &is_leaf](size_t i) {
      return narrowed(numbers[i], "a link") ^ (is_leaf[i] != 0 ? -1 : 0);
    };
  };
  const auto if_true = links("true");
  const auto if_false = links("false");
  const std::vector<double> members =
      c.has("membership_values") ? to_reals(c.tensor("membership_values")) : std::vector<double>();

  std::vector<Forest::Branch> branches;
  auto member = members.begin();
  for (size_t i = 0; i < tests.size(); ++i) {
    if (modes[i] < 0 || modes[i] > static_cast<int>(Forest::Test::Member))
      fail("{} is no mode of a node", modes[i]);
    branches.push_back(tests.branch(i, static_cast<Forest::Test>(modes[i]), if_true(i), if_false(i)));
    if (branches.back().test != Forest::Test::Member) continue;
    const auto end = std::find_if(member, members.end(), [](double value) { return std::isnan(value); });
    branches.back().members = {narrowed(member - members.begin(), "a member"),
                               narrowed(end - member, "a member")};
    member = end == members.end() ? end : end + 1;
  }
  std::vector<int32_t> roots;
  for (const int64_t root : c.integers("tree_roots")) roots.push_back(narrowed(root, "a root"));

  Forest forest;
  add_trees(forest, branches, roots, members);
  const std::vector<double> weights = to_reals(c.tensor("leaf_weights"));
  const Shape& targets = column(c, "leaf_targetids", weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    forest.leaves.push_back({narrowed(forest.votes.size(), "a leaf"), 1});
    forest.votes.push_back({targets[i], weights[i]});
  }
  return forest;
}

/// Finds a node's position by the numbers of its tree and of itself.
class NodeIndex {
 public:
  NodeIndex(const Shape& trees, const Shape& nodes) : trees_(trees), nodes_(nodes), sorted_(trees.size()) {
    std::iota(sorted_.begin(), sorted_.end(), 0);
    WorkMeter meter;
    const auto precedes = [&](size_t a, size_t b) { return meter.add(), key(a) < key(b); };
    if (!std::ranges::is_sorted(sorted_, precedes)) std::ranges::sort(sorted_, precedes);
    const auto twin =
        std::ranges::adjacent_find(sorted_, [&](size_t a, size_t b) { return key(a) == key(b); });
    if (twin != sorted_.end()) fail("tree {} has two nodes numbered {}", trees[*twin], nodes[*twin]);
  }

  size_t find(int64_t tree, int64_t node) {
    const Key sought(tree, node);
    // Numbers mostly have no gaps, and the last search was mostly in the same tree.
    if (const size_t guess = origin_ + node; guess < sorted_.size() && key(sorted_[guess]) == sought)
      return sorted_[guess];
    const auto found = std::ranges::lower_bound(sorted_, sought, {}, [&](size_t i) { return key(i); });
    if (found == sorted_.end() || key(*found) != sought) fail("tree {} has no node {}", tree, node);
    origin_ = static_cast<size_t>(found - sorted_.begin()) - node;
    return *found;
  }

  /// The position of the node that each tree lists first, in the order of the list.
  std::vector<size_t> firsts() const {
    std::vector<size_t> found;
    for (const size_t i : sorted_) {
      if (found.empty() || trees_[found.back()] != trees_[i]) found.push_back(i);
      found.back() = std::min(found.back(), i);
    }
    std::ranges::sort(found);
    return found;
  }

 private:
  using Key = std::pair<int64_t, int64_t>;

  Key key(size_t position) const { return {trees_[position], nodes_[position]}; }

  const Shape& trees_;
  const Shape& nodes_;
  std::vector<size_t> sorted_;
  size_t origin_ = 0;
};

Forest::Test test_named(std::string_view mode) {
  constexpr std::string_view kModes[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                         "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* found = std::ranges::find(kModes, mode);
  if (found == std::end(kModes)) fail("'{}' is no mode of a node", mode);
  return static_cast<Forest::Test>(found - kModes);
}

/// Converters spell a set of categories as a chain of tests for equality. Makes each chain's first branch
/// test the whole set, and gives the members.
std::vector<double> join_equalities(std::vector<Forest::Branch>& branches,
                                    const std::vector<int32_t>& roots) {
  std::vector<int32_t> parents(branches.size());
  const auto count = [&](int32_t link) {
    if (link >= 0) parents[link] = std::min(parents[link] + 1, 2);
  };
  std::ranges::for_each(roots, count);
  for (const Forest::Branch& branch : branches) count(branch.if_true), count(branch.if_false);

  std::vector<double> members;
  for (Forest::Branch& head : branches) {
    if (head.test != Forest::Test::Equal) continue;
    head.test = Forest::Test::Member;
    head.members.first = static_cast<int32_t>(members.size());
    members.push_back(head.threshold);
    while (head.if_false >= 0 && parents[head.if_false] == 1) {
      Forest::Branch& next = branches[head.if_false];
      if (next.test != Forest::Test::Equal || next.feature != head.feature || next.if_true != head.if_true)
        break;
      members.push_back(next.threshold);
      head.nan_is_true = std::max(head.nan_is_true, next.nan_is_true);
      head.if_false = next.if_false;
      // Nothing leads to it now, and it must not start a chain of its own.
      next.test = Forest::Test::Member;
    }
    head.members.count = static_cast<int32_t>(members.size()) - head.members.first;
  }
  return members;
}

/// `links` has the link to each node. Votes of a branch count for nothing.
void add_votes(Forest& forest, const Context& c, const std::string& role, NodeIndex& index,
               const std::vector<int32_t>& links) {
  const std::vector<double> weights = real_column(c, role + "_weights");
  const Shape& trees = column(c, role + "_treeids", weights.size());
  const Shape& nodes = column(c, role + "_nodeids", weights.size());
  const Shape& targets = column(c, role + "_ids", weights.size());
  std::vector<Forest::Range> leaves(std::ranges::count_if(links, [](int32_t link) { return link < 0; }));
  std::vector<int32_t> voters(narrowed(std::ssize(weights), "the number of weights"));
  for_each_polled(0, std::ssize(weights), [&](int64_t i) {
    voters[i] = links[index.find(trees[i], nodes[i])];
    if (voters[i] < 0) ++leaves[~voters[i]].count;
  });
  int32_t total = 0;
  for (Forest::Range& leaf : leaves) {
    leaf.first = total;
    total += std::exchange(leaf.count, 0);
  }
  std::vector<Forest::Vote> votes(total);
  for (size_t i = 0; i < weights.size(); ++i) {
    if (voters[i] >= 0) continue;
    Forest::Range& leaf = leaves[~voters[i]];
    votes[leaf.first + leaf.count++] = {targets[i], weights[i]};
  }
  forest.leaves = ops::FlatList<Forest::Range>(leaves);
  forest.votes = ops::FlatList<Forest::Vote>(votes);
}

/// The older operators list all nodes together, and name each by two numbers. The attributes of the votes
/// start with `role`.
Forest read_numbered_forest(const Context& c, const std::string& role) {
  const NodeTests tests(c, real_column(c, "nodes_values"));
  const std::vector<std::string_view>& modes = c.texts("nodes_modes");
  expect_count("nodes_modes", modes.size(), tests.size());
  const Shape& trees = column(c, "nodes_treeids", tests.size());
  const Shape& if_true = column(c, "nodes_truenodeids", tests.size());
  const Shape& if_false = column(c, "nodes_falsenodeids", tests.size());
  NodeIndex index(trees, column(c, "nodes_nodeids", tests.size()));

  std::vector<int32_t> links(narrowed(std::ssize(modes), "the number of nodes"));
  int32_t branch_count = 0;
  int32_t leaf_count = 0;
  for (size_t i = 0; i < modes.size(); ++i) links[i] = modes[i] == "LEAF" ? ~leaf_count++ : branch_count++;
  std::vector<Forest::Branch> branches(branch_count);
  for_each_polled(0, std::ssize(links), [&](int64_t i) {
    if (links[i] < 0) return;
    branches[links[i]] = tests.branch(i, test_named(modes[i]), links[index.find(trees[i], if_true[i])],
                                      links[index.find(trees[i], if_false[i])]);
  });
  std::vector<int32_t> roots;
  for (const size_t first : index.firsts()) roots.push_back(links[first]);

  const std::vector<double> members = join_equalities(branches, roots);
  Forest forest;
  add_trees(forest, branches, roots, members);
  add_votes(forest, c, role, index, links);
  return forest;
}

/// Takes Mean too. A target with no vote scores 0.
Expr scores_of(const Context& c, Forest forest, int64_t targets, Reduction reduction) {
  const Expr x = feature_rows(c, c.input(0)->dtype() == DType::F64 ? DType::F64 : DType::F32);
  const int64_t trees = forest.roots.size();
  const Reduction combined = reduction == Reduction::Mean ? Reduction::Sum : reduction;
  const Expr scores = x.with(c.b.add(ops::ScoreForest(std::move(forest), targets, combined), {x}));
  if (reduction == Reduction::Mean) return scores / trees;
  return reduction == Reduction::Sum ? scores : where(equals(scores, ops::blank_score(reduction)), 0, scores);
}

Expr with_base(const Expr& scores, const std::vector<double>& base) {
  if (base.empty()) return scores;
  expect_count("base_values", base.size(), scores->dim(1).value());
  return scores +
         scores.with(scores.builder().constant(from_reals(scores->dtype(), {std::ssize(base)}, base)));
}

int64_t option(const Context& c, std::string_view name, int64_t fallback, int64_t last) {
  const int64_t number = c.integer(name, fallback);
  if (number < 0 || number > last) fail("attribute {} must be from 0 to {}, but is {}", name, last, number);
  return number;
}

void tree_ensemble(Context& c) {
  constexpr Reduction kAggregates[] = {Reduction::Mean, Reduction::Sum, Reduction::Min, Reduction::Max};
  const Reduction reduction = kAggregates[option(c, "aggregate_function", 1, std::ssize(kAggregates) - 1)];
  const auto transform =
      static_cast<Transform>(option(c, "post_transform", 0, static_cast<int>(Transform::Probit)));
  const Expr scores = scores_of(c, read_linked_forest(c), positive(c, "n_targets"), reduction);
  c.set_output(transformed(scores, transform).to(c.input(0)->dtype()));
}

void tree_ensemble_regressor(Context& c) {
  const std::string_view function = choice(c, "aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const Reduction reduction = function == "SUM"       ? Reduction::Sum
                              : function == "AVERAGE" ? Reduction::Mean
                              : function == "MIN"     ? Reduction::Min
                                                      : Reduction::Max;
  const Expr scores = scores_of(c, read_numbered_forest(c, "target"), positive(c, "n_targets"), reduction);
  c.set_output(regressed(with_base(scores, real_column(c, "base_values")), transform_of(c)).to(DType::F32));
}

/// Converters give the votes for the second of two classes to either, or vote for both. Unless a weight is
/// negative, the votes of one class are taken for a probability.
void classify_in_two(Context& c, Forest forest, const Tensor& labels, const std::vector<double>& base) {
  if (base.size() > 2) expect_count("base_values", base.size(), 2);
  const auto has_votes = [&](int64_t id) {
    return std::ranges::count(forest.votes, id, &Forest::Vote::target) > 0;
  };
  const bool has_first = has_votes(0);
  const bool has_second = has_votes(1);
  const bool is_probability = has_first != has_second &&
                              std::ranges::none_of(forest.votes, [](auto vote) { return vote.weight < 0; });
  const Expr sums = scores_of(c, std::move(forest), has_second ? 2 : 1, Reduction::Sum);
  const auto based = [&](size_t i) {
    return i < base.size() ? sums.slice(1, 0, 1) + base[i] : sums.slice(1, 0, 1);
  };
  const Expr second = !has_second ? based(0) : base.size() == 2 ? based(1) : sums.slice(1, 1, 1);
  c.set_output(0, either_label(labels, second > (is_probability ? 0.5 : 0.0)));

  const Transform transform = transform_of(c);
  if (!has_second && base.size() < 2)
    return c.set_output(1, both_classes(second, is_probability, transform).to(DType::F32));
  const Expr nothing = zero(c.b, sums->dtype()).expand(second->shape());
  const Values columns = !has_second  ? Values{second, nothing}
                         : !has_first ? Values{nothing, second}
                                      : Values{base.size() == 2 ? -second : based(0), second};
  c.set_output(1, transformed(sums.with(ops::concat(c.b, columns, 1)), transform).to(DType::F32));
}

void tree_ensemble_classifier(Context& c) {
  const Tensor labels = class_labels(c, "classlabels_int64s");
  const std::vector<double> base = real_column(c, "base_values");
  Forest forest = read_numbered_forest(c, "class");
  if (labels.count() == 2) return classify_in_two(c, std::move(forest), labels, base);
  const Expr scores = with_base(scores_of(c, std::move(forest), labels.count(), Reduction::Sum), base);
  c.set_outputs({best_label(labels, scores), regressed(scores, transform_of(c)).to(DType::F32)});
}

constexpr Operator kTable[] = {
    {"TreeEnsemble",
     tree_ensemble,
     {1,
      "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
      "nodes_falsenodeids nodes_featureids nodes_missing_value_tracks_true nodes_modes nodes_splits "
      "nodes_trueleafs nodes_truenodeids post_transform tree_roots"},
     5,
     kLearning},
    {"TreeEnsembleClassifier",
     tree_ensemble_classifier,
     {1,
      "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
      "class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids nodes_featureids "
      "nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids "
      "nodes_values nodes_values_as_tensor post_transform"},
     1,
     kLearning},
    {"TreeEnsembleRegressor",
     tree_ensemble_regressor,
     {1,
      "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids nodes_featureids "
      "nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids "
      "nodes_values nodes_values_as_tensor post_transform target_ids target_nodeids target_treeids "
      "target_weights target_weights_as_tensor"},
     1,
     kLearning},
};

}  // namespace

Operators learning_tree_operators() { return kTable; }

}  // namespace unbent::onnx
