#include "kernels/cpu/trees/forest.h"

#include <gtest/gtest.h>

#include "kernels/cpu/dice.h"

namespace unbent::kernels {
namespace {

using Forest = PackedForest<float>;

constexpr int64_t kFeatures = 5;

/// A lopsided tree: a row goes down its rungs until one stops it, and votes with that rung's number.
struct Ladder {
  std::vector<float> thresholds;
  uint32_t target;

  Forest::Tree pack(Forest& forest) const {
    const auto leaf = [&](size_t rung) {
      const Forest::Vote vote{static_cast<float>(rung), target, 0};
      return forest.leaf({&vote, 1});
    };
    Forest::Tree tree = leaf(thresholds.size());
    for (size_t i = thresholds.size(); i-- > 0;) {
      tree = i % 2 == 0 ? forest.at_least(i % kFeatures, thresholds[i], leaf(i), tree)
                        : forest.at_most(i % kFeatures, thresholds[i], leaf(i), tree);
    }
    return tree;
  }

  float vote(const float* row) const {
    size_t i = 0;
    while (i < thresholds.size() &&
           !(i % 2 == 0 ? row[i % kFeatures] >= thresholds[i] : row[i % kFeatures] <= thresholds[i]))
      ++i;
    return static_cast<float>(i);
  }
};

TEST(Forest, LopsidedTreesScoreAsPlainLoopsDo) {
  dense_test::Dice dice(1);
  ThreadPool pool(3);
  for (const int64_t targets : {1, 3}) {
    Forest forest(targets, Combine::Sum, 0);
    std::vector<Ladder> ladders;
    for (int tree = 0; tree < 1031; ++tree) {
      ladders.push_back(
          {dice.floats(dice.between(0, 25)), static_cast<uint32_t>(dice.between(0, targets - 1))});
      forest.add_tree(ladders.back().pack(forest));
    }
    for (const int64_t rows : {1, 2, 7, 301}) {
      const int64_t stride = kFeatures + 2;
      const std::vector<float> features = dice.floats(rows * stride);
      std::vector<float> expected(rows * targets);
      for (int64_t row = 0; row < rows; ++row) {
        for (const Ladder& each : ladders)
          expected[row * targets + each.target] += each.vote(&features[row * stride]);
      }
      std::vector<float> found(rows * targets, -1);
      forest.score(features.data(), rows, stride, found.data(), pool);
      EXPECT_EQ(found, expected) << rows << " rows of " << targets;
    }
  }
}

}  // namespace
}  // namespace unbent::kernels
