#include "kernels/cpu/trees/forest.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "base/cancellation.h"
#include "base/check.h"
#include "base/memory.h"
#include "base/shape.h"

namespace unbent::kernels {
namespace {

/// How many pairs of a row and a tree are walked together.
constexpr int64_t kWalks = 256;
/// Fewer of them than this are not worth another thread.
constexpr int64_t kWalksOfTask = 512;

uint32_t next_place(size_t size) {
  if (size >= INT32_MAX) fail("a forest must have under {} nodes and votes", INT32_MAX);
  return static_cast<uint32_t>(size);
}

template <class T, class Use>
void with_operation(Combine combine, const Use& use) {
  if (combine == Combine::Sum) return use([](T a, T b) { return a + b; });
  if (combine == Combine::Min) return use([](T a, T b) { return std::min(a, b); });
  use([](T a, T b) { return std::max(a, b); });
}

}  // namespace

template <class T>
uint32_t PackedForest<T>::place(Node node) {
  const uint32_t at = next_place(nodes_.size());
  if (node.children == kUnplacedLeaf) node.children = at;
  nodes_.push_back(node);
  return at;
}

template <class T>
auto PackedForest<T>::leaf(std::span<const Vote> votes) -> Tree {
  const auto holding = [](Bits bits) {
    return Tree{{std::numeric_limits<T>::quiet_NaN(), bits, 0, kUnplacedLeaf}, 0};
  };
  if (targets_ == 1) {
    T weight = blank_;
    with_operation<T>(combine_, [&](auto combine) {
      for (const Vote& vote : votes) weight = combine(weight, vote.weight);
    });
    return holding(std::bit_cast<Bits>(weight));
  }
  const uint32_t first = next_place(votes_.size());
  for (const Vote& vote : votes) {
    // Most votes of a classifier's leaves are 0.
    if (vote.weight != blank_) votes_.push_back({vote.weight, vote.target, 0});
  }
  if (votes_.size() == first) votes_.push_back({blank_, 0, 0});
  votes_.back().is_last = 1;
  return holding(first);
}

template <class T>
auto PackedForest<T>::at_least(uint32_t feature, T threshold, const Tree& yes, const Tree& no) -> Tree {
  const uint32_t children = place(no.root);
  place(yes.root);
  return {{threshold, 0, feature, children}, 1 + std::max(yes.depth, no.depth)};
}

template <class T>
auto PackedForest<T>::at_most(uint32_t feature, T threshold, const Tree& yes, const Tree& no) -> Tree {
  Tree tree = at_least(feature, -threshold, yes, no);
  tree.root.flip = std::bit_cast<Bits>(-T{0});
  return tree;
}

template <class T>
auto PackedForest<T>::in_mask(uint32_t feature, T first, uint32_t mask, const Tree& yes, const Tree& no)
    -> Tree {
  has_masks_ = true;
  Tree tree = at_least(feature | kIsMask, first, yes, no);
  tree.root.flip = mask;
  return tree;
}

template <class T>
void PackedForest<T>::add_tree(const Tree& tree) {
  roots_.push_back({place(tree.root), tree.depth});
}

/// A step is a long chain of loads. All walks take one before any takes the next, so that the chains overlap.
template <class T>
void PackedForest<T>::descend(uint32_t* places, const T* const* rows, uint32_t count, uint32_t steps) const {
  const auto descend_by = [=, nodes = nodes_.data()](auto passes) {
    for (uint32_t step = 0; step < steps; ++step) {
#pragma GCC unroll 4
      for (size_t i = 0; i < count; ++i) {
        const Node& node = nodes[places[i]];
        places[i] = node.children + passes(node, rows[i]);
      }
    }
  };
  const auto reaches = [](const Node& node, T value) -> uint32_t {
    return std::bit_cast<T>(std::bit_cast<Bits>(value) ^ node.flip) >= node.threshold;
  };
  if (!has_masks_)
    return descend_by([=](const Node& node, const T* row) { return reaches(node, row[node.feature]); });
  // Both kinds of test are made, which costs less than a jump that goes either way.
  descend_by([=](const Node& node, const T* row) {
    const T value = row[node.feature & ~kIsMask];
    // A whole number that is added to this shows in the lowest bits.
    constexpr T kShift = T{3} * (Bits{1} << (std::numeric_limits<T>::digits - 2));
    const auto bit = static_cast<uint32_t>(std::bit_cast<Bits>(value - node.threshold + kShift) % 32);
    const uint32_t is_named = node.threshold + static_cast<T>(bit) == value;
    const uint32_t is_mask = node.feature / kIsMask;
    return (is_mask & is_named & static_cast<uint32_t>(node.flip >> bit)) | (~is_mask & reaches(node, value));
  });
}

/// Gives the leaves as [trees, rows], at most kWalks. Every few steps the walks that have ended drop out,
/// so that a long path holds up no other.
template <class T>
void PackedForest<T>::walk(const T* features, int64_t rows, int64_t stride, std::span<const Root> roots,
                           uint32_t* reached) const {
  constexpr uint32_t kFirstSteps = 6;
  constexpr uint32_t kLaterSteps = 3;
  const T* row_of[kWalks];
  const auto trees = static_cast<uint32_t>(roots.size());
  uint32_t count = trees * rows;
  uint32_t depth = 0;
  if (rows == 1) {
    std::fill_n(row_of, trees, features);
    for (uint32_t i = 0; i < trees; ++i) reached[i] = roots[i].place, depth = std::max(depth, roots[i].depth);
  } else {
    for (uint32_t i = 0; i < trees; ++i) {
      std::fill_n(reached + i * rows, rows, roots[i].place);
      for (int64_t row = 0; row < rows; ++row) row_of[i * rows + row] = features + row * stride;
      depth = std::max(depth, roots[i].depth);
    }
  }
  if (depth <= kFirstSteps + kLaterSteps) return descend(reached, row_of, count, depth);
  descend(reached, row_of, count, kFirstSteps);

  uint32_t places[kWalks];
  uint32_t numbers[kWalks];
  std::copy_n(reached, count, places);
  std::iota(numbers, numbers + count, 0);
  const Node* nodes = nodes_.data();
  for (WorkMeter meter; count > 0; meter.add(count)) {
    uint32_t left = 0;
    for (uint32_t i = 0; i < count; ++i) {
      const uint32_t at = places[i];
      const uint32_t number = numbers[i];
      reached[number] = places[left] = at;
      numbers[left] = number;
      row_of[left] = row_of[i];
      left += static_cast<uint32_t>(nodes[at].children != at);
    }
    count = left;
    descend(places, row_of, count, kLaterSteps);
  }
}

template <class T>
void PackedForest<T>::count_votes(const uint32_t* reached, int64_t trees, int64_t rows, T* scores) const {
  with_operation<T>(combine_,
                    [=, nodes = nodes_.data(), votes = votes_.data(), targets = targets_](auto combine) {
                      if (targets == 1) {
                        for (int64_t row = 0; row < rows; ++row) {
                          T score = scores[row];
                          for (int64_t tree = 0; tree < trees; ++tree)
                            score = combine(score, std::bit_cast<T>(nodes[reached[tree * rows + row]].flip));
                          scores[row] = score;
                        }
                        return;
                      }
                      for (const uint32_t* leaf = reached; leaf < reached + trees * rows;) {
                        for (T* row = scores; row < scores + rows * targets; row += targets) {
                          for (const Vote* vote = votes + nodes[*leaf++].flip;; ++vote) {
                            row[vote->target] = combine(row[vote->target], vote->weight);
                            if (vote->is_last) break;
                          }
                        }
                      }
                    });
}

template <class T>
void PackedForest<T>::score(const T* features, int64_t rows, int64_t stride, T* scores,
                            ThreadPool& pool) const {
  if (rows == 0) return;
  const int64_t trees = std::ssize(roots_);
  const auto some_trees = [&](int64_t first, int64_t most) {
    return std::span(roots_).subspan(first, std::min(most, trees - first));
  };
  const int64_t tasks = std::clamp<int64_t>(rows * trees / kWalksOfTask, 1, pool.size());

  // Too few rows to go round: threads share the trees, and one then counts the votes.
  if (rows < tasks && rows <= kWalks) {
    const int64_t group = kWalks / rows;
    const Scratch reached(rows * trees * sizeof(uint32_t));
    pool.for_each(ceil_div(trees, group), [&](int64_t i) {
      walk(features, rows, stride, some_trees(i * group, group), reached.as<uint32_t>() + i * group * rows);
    });
    std::fill_n(scores, rows * targets_, blank_);
    return count_votes(reached.as<uint32_t>(), trees, rows, scores);
  }

  // A block's rows stay in cache while all trees pass.
  constexpr int64_t kBlockBytes = 1 << 18;
  const int64_t fitting = kBlockBytes / static_cast<int64_t>(sizeof(T)) / (std::abs(stride) + 1);
  const int64_t block = std::min(std::clamp(fitting, kWalks / 8, kWalks), ceil_div(rows, tasks));
  pool.for_each(ceil_div(rows, block), [&](int64_t i) {
    const int64_t count = std::min(block, rows - i * block);
    const int64_t group = kWalks / count;
    T* out = scores + i * block * targets_;
    std::fill_n(out, count * targets_, blank_);
    uint32_t reached[kWalks];
    WorkMeter meter;
    for (int64_t tree = 0; tree < trees; tree += group, meter.add(kWalks)) {
      const std::span roots = some_trees(tree, group);
      walk(features + i * block * stride, count, stride, roots, reached);
      count_votes(reached, std::ssize(roots), count, out);
    }
  });
}

template class PackedForest<float>;
template class PackedForest<double>;

}  // namespace unbent::kernels
