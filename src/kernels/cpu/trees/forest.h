#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/arithmetic.h"

namespace unbent::kernels {

/// Decision trees on float or double features, in a form that is walked with no jump that depends on data.
/// They are built from the leaves up, and a tree may be part of several.
template <class T>
class PackedForest {
 public:
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

  /// Leads to `children` + 1 if its feature, with the bits of `flip` inverted, is at least `threshold`, and
  /// otherwise to `children`. A leaf leads to itself, and has the place of its first vote in `flip`
  /// or, if there is one target, its weight.
  struct Node {
    T threshold;
    Bits flip;
    uint32_t feature;
    uint32_t children;
  };

  struct Tree {
    Node root;
    /// Of its deepest leaf.
    uint32_t depth;
  };

  struct Vote {
    T weight;
    uint32_t target : 31;
    uint32_t is_last : 1;
  };

  /// Votes are combined by Sum, Min or Max, starting from `blank`.
  PackedForest(int64_t targets, Combine combine, T blank)
      : targets_(targets), combine_(combine), blank_(blank) {}

  Tree leaf(std::span<const Vote> votes);
  /// A feature or a threshold of NaN leads to `no`.
  Tree at_least(uint32_t feature, T threshold, const Tree& yes, const Tree& no);
  Tree at_most(uint32_t feature, T threshold, const Tree& yes, const Tree& no);
  /// Whether the feature is `first` + i for a bit i of `mask`. `first` is whole, and under 2^23 in size.
  Tree in_mask(uint32_t feature, T first, uint32_t mask, const Tree& yes, const Tree& no);
  void add_tree(const Tree& tree);

  /// Writes dense scores [rows, targets]. Rows are `stride` apart and, if there is a branch, hold its
  /// feature. Votes are combined in the order of the trees, however the work is divided.
  void score(const T* features, int64_t rows, int64_t stride, T* scores, ThreadPool& pool) const;

 private:
  static constexpr uint32_t kUnplacedLeaf = UINT32_MAX;

  /// In a node's feature: its threshold and flip are the `first` and `mask` of `in_mask`.
  static constexpr uint32_t kIsMask = 1U << 31;

  struct Root {
    uint32_t place;
    uint32_t depth;
  };

  uint32_t place(Node node);
  void descend(uint32_t* places, const T* const* rows, uint32_t count, uint32_t steps) const;
  void walk(const T* features, int64_t rows, int64_t stride, std::span<const Root> roots,
            uint32_t* reached) const;
  void count_votes(const uint32_t* reached, int64_t trees, int64_t rows, T* scores) const;

  int64_t targets_;
  Combine combine_;
  T blank_;
  bool has_masks_ = false;
  std::vector<Node> nodes_;
  std::vector<Vote> votes_;
  std::vector<Root> roots_;
};

}  // namespace unbent::kernels
