#include "kernels/cpu/trees/forest.h"

#include <cmath>

#include "backends/cpu/arrays.h"
#include "base/cancellation.h"
#include "ops/forest.h"

namespace unbent::cpu {
namespace {

using Test = ops::Forest::Test;

/// The least T that is at least `bound` or, if `strict`, above it. NaN if there is none.
template <class T>
T least_from(double bound, bool strict) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  const auto nearest = static_cast<T>(bound);
  if (strict ? nearest > bound : nearest >= bound) return nearest;
  return nearest == kInfinity ? std::numeric_limits<T>::quiet_NaN() : std::nextafter(nearest, kInfinity);
}

/// Spells each kind of test with those that the kernel has.
template <class T>
class Packer {
 public:
  explicit Packer(const ops::ScoreForest& op)
      : forest_(op.forest),
        packed_(op.targets, combine_of(op.reduction), static_cast<T>(ops::blank_score(op.reduction))) {}

  kernels::PackedForest<T> pack() && {
    std::vector<typename kernels::PackedForest<T>::Vote> votes;
    for_each_polled(0, forest_.leaves.size(), [&](int64_t i) {
      votes.clear();
      for (const auto& vote : within(forest_.votes, forest_.leaves[i]))
        votes.push_back({static_cast<T>(vote.weight), static_cast<uint32_t>(vote.target), 0});
      leaves_.push_back(packed_.leaf(votes));
    });
    branches_.resize(forest_.branches.size());
    for_each_polled(0, forest_.branches.size(), [&](int64_t i) {
      const int64_t index = forest_.branches.size() - 1 - i;
      branches_[index] = pack_branch(forest_.branches[index]);
    });
    for (const int32_t root : forest_.roots) packed_.add_tree(follow(root));
    return std::move(packed_);
  }

 private:
  using Tree = kernels::PackedForest<T>::Tree;

  /// Members that lie close together: `first` + i for each bit i of `mask`.
  struct Window {
    T first;
    uint32_t mask;
  };

  static bool fits_mask(T member) { return std::abs(member) < (1 << 23) && member == std::floor(member); }

  template <class Item>
  static std::span<const Item> within(const ops::FlatList<Item>& list, ops::Forest::Range range) {
    return {list.begin() + range.first, static_cast<size_t>(range.count)};
  }

  const Tree& follow(int32_t link) const { return link < 0 ? leaves_[~link] : branches_[link]; }

  Tree pack_branch(const ops::Forest::Branch& branch) {
    const Tree& yes = follow(branch.if_true);
    const Tree& no = follow(branch.if_false);
    const bool nan_is_true = branch.nan_is_true != 0;
    const std::span one(&branch.threshold, 1);
    if (branch.test == Test::Member)
      return among(branch.feature, within(forest_.members, branch.members), nan_is_true, yes, no);
    if (branch.test == Test::Unequal) return among(branch.feature, one, false, no, yes);
    if (branch.test == Test::Equal || std::isnan(branch.threshold))
      return among(branch.feature, one, nan_is_true, yes, no);
    // NaN fails every comparison, so where it counts as true the opposite is asked.
    const bool upwards = branch.test == Test::AtLeast || branch.test == Test::Above;
    const bool strict = (branch.test == Test::Below || branch.test == Test::Above) != nan_is_true;
    const Tree& passed = nan_is_true ? no : yes;
    const Tree& failed = nan_is_true ? yes : no;
    return upwards != nan_is_true
               ? packed_.at_least(branch.feature, least_from<T>(branch.threshold, strict), passed, failed)
               : packed_.at_most(branch.feature, -least_from<T>(-branch.threshold, strict), passed, failed);
  }

  Tree among(uint32_t feature, std::span<const double> members, bool or_nan, const Tree& yes,
             const Tree& no) {
    std::vector<T> sorted;
    for (const double member : members) {
      if (static_cast<T>(member) == member) sorted.push_back(static_cast<T>(member));
    }
    std::ranges::sort(sorted);
    std::vector<Window> windows;
    for (const T member : sorted) {
      if (!windows.empty() && fits_mask(windows.back().first) && fits_mask(member) &&
          member - windows.back().first < 32) {
        windows.back().mask |= 1U << static_cast<int>(member - windows.back().first);
      } else {
        windows.push_back({member, 1});
      }
    }
    const Tree found = windows.empty() ? no : search(feature, windows, yes, no);
    return or_nan ? packed_.at_least(feature, -std::numeric_limits<T>::infinity(), found, yes) : found;
  }

  Tree search(uint32_t feature, std::span<const Window> windows, const Tree& yes, const Tree& no) {
    const size_t half = windows.size() / 2;
    const auto [first, mask] = windows[half];
    if (half == 0 && fits_mask(first)) return packed_.in_mask(feature, first, mask, yes, no);
    const Tree upper = half == 0 ? packed_.at_most(feature, first, yes, no)
                                 : search(feature, windows.subspan(half), yes, no);
    const Tree lower = half == 0 ? no : search(feature, windows.first(half), yes, no);
    return packed_.at_least(feature, first, upper, lower);
  }

  const ops::Forest& forest_;
  kernels::PackedForest<T> packed_;
  std::vector<Tree> leaves_;
  std::vector<Tree> branches_;
};

template <class T>
Lowered lower_for(const Node& node, Lowering& with) {
  const auto& op = *node.as<ops::ScoreForest>();
  // The op holds the forest, so the recipe alone names it. An engine file's fingerprint could be false.
  const std::string recipe = fmt::format("forest {} {}", op.forest.fingerprint(), op.attributes());
  const auto packed = with.weights.get(Tensor::zeros(dtype_of<T>(), {1}), recipe,
                                       [&](const Tensor& /*none*/) { return Packer<T>(op).pack(); });
  Lowered lowered = lowered_as(node, [packed](Call& call) {
    const View& x = call.input(0);
    packed->score(x.as<T>(), x.dim(0), x.row_stride(), call.output().as<T>(), call.pool());
  });
  lowered.inputs[0].layout = Layout::Rows;
  return lowered;
}

std::optional<Lowered> lower_forest(const Node& node, Lowering& with) {
  return node.output()->dtype() == DType::F32 ? lower_for<float>(node, with) : lower_for<double>(node, with);
}

const Lowers<ops::ScoreForest> kForestLowering(lower_forest);

}  // namespace
}  // namespace unbent::cpu
