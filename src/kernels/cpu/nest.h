#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/shape.h"

namespace unbent::kernels {

/// Bytes that a memory-bound task should touch, at least, to be worth another thread.
inline constexpr int64_t kTaskBytes = int64_t{48} << 10;

/// The grain for ThreadPool::for_ranges when each item touches `bytes`.
inline int64_t grain_for(int64_t bytes) { return ceil_div(kTaskBytes, std::max<int64_t>(bytes, 1)); }

/// Nested loops that step through N strided arrays together, the outermost first.
template <size_t N>
class Nest {
 public:
  using Offsets = std::array<int64_t, N>;
  struct Axis {
    int64_t size;
    Offsets strides;
  };

  // Not defaulted, so that `Nest{}` does not spend time on clearing the axes.
  Nest() {}  // NOLINT(modernize-use-equals-default)

  int rank() const { return rank_; }
  const Axis& operator[](int axis) const { return axes_[axis]; }

  int64_t count() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank_; ++axis) count *= axes_[axis].size;
    return count;
  }

  void clear() { rank_ = 0; }

  /// Adds an innermost loop, merged into the last one if every array allows it.
  void push(int64_t size, const Offsets& strides) {
    if (size == 1) return;
    bool merges = rank_ > 0;
    for (size_t i = 0; merges && i < N; ++i) merges = axes_[rank_ - 1].strides[i] == strides[i] * size;
    if (merges) size *= axes_[--rank_].size;
    axes_[rank_++] = {size, strides};
  }

  /// Takes out a loop, the innermost unless told; an empty nest gives a loop of one step.
  Axis pop() { return rank_ == 0 ? Axis{1, {}} : axes_[--rank_]; }
  Axis pop(int axis) {
    const Axis taken = axes_[axis];
    for (--rank_; axis < rank_; ++axis) axes_[axis] = axes_[axis + 1];
    return taken;
  }

  /// Reorders the loops so that they walk the memory of one array in order.
  void follow(size_t array) {
    const int rank = rank_;
    if (rank < 2) return;
    for (int i = 1; i < rank; ++i) {
      for (int j = i; j > 0 && std::abs(axes_[j - 1].strides[array]) < std::abs(axes_[j].strides[array]);
           --j) {
        std::swap(axes_[j - 1], axes_[j]);
      }
    }
    rank_ = 0;
    for (int i = 0; i < rank; ++i) {
      const Axis axis = axes_[i];
      push(axis.size, axis.strides);
    }
  }

  /// The offsets of a step, which must be below count().
  Offsets at(int64_t step) const {
    Offsets offsets{};
    for (int axis = rank_; step != 0 && axis-- > 0; step /= axes_[axis].size) {
      advance(offsets, axis, step % axes_[axis].size);
    }
    return offsets;
  }

  /// Calls visitor(offsets) for the steps from `begin` to `end`.
  template <class Visitor>
  void visit(int64_t begin, int64_t end, Visitor visitor) const {
    if (begin >= end) return;
    std::array<int64_t, kMaxRank> index;
    Offsets offsets = at(begin);
    int64_t rest = begin;
    for (int axis = rank_; axis-- > 0;) {
      index[axis] = rest == 0 ? 0 : rest % axes_[axis].size;
      if (rest != 0) rest /= axes_[axis].size;
    }
    for (int64_t step = begin;;) {
      visitor(offsets);
      if (++step == end) return;
      int axis = rank_ - 1;
      for (; ++index[axis] == axes_[axis].size; --axis) {
        advance(offsets, axis, 1 - index[axis]);
        index[axis] = 0;
      }
      advance(offsets, axis, 1);
    }
  }

  /// Calls visitor(offsets, first, count) for the items from `begin` to `end`, where each step
  /// holds `width` items.
  template <class Visitor>
  void visit_runs(int64_t begin, int64_t end, int64_t width, Visitor visitor) const {
    if (begin >= end) return;
    const int64_t first_step = begin < width ? 0 : begin / width;
    int64_t start = first_step * width;
    visit(first_step, end <= width ? 1 : ceil_div(end, width), [&](const Offsets& offsets) {
      const int64_t first = std::max<int64_t>(begin - start, 0);
      visitor(offsets, first, std::min(width, end - start) - first);
      start += width;
    });
  }

 private:
  void advance(Offsets& offsets, int axis, int64_t steps) const {
    for (size_t i = 0; i < N; ++i) offsets[i] += axes_[axis].strides[i] * steps;
  }

  int rank_ = 0;
  std::array<Axis, kMaxRank> axes_;
};

}  // namespace unbent::kernels
