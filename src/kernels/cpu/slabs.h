#pragma once

#include <algorithm>
#include <array>

#include "base/shape.h"

namespace unbent::kernels {

/// A stretch of one axis, at one place on those before it and whole along those after it. So in a dense array
/// its items are adjacent.
struct Slab {
  /// Set only for the shape's axes.
  std::array<int64_t, kMaxRank> start, size;
  /// The number of its first item, in row-major order.
  int64_t first = 0;
  int64_t items = 1;
};

/// Cuts a shape that is not empty into slabs of at most so many items, and about half as many at least.
class Slabs {
 public:
  Slabs(Extents shape, int64_t items)
      : shape_(shape.empty() ? Extents(kOne) : shape), axis_(shape_.size() - 1) {
    for (; axis_ > 0 && shape_[axis_] <= items; --axis_) items /= shape_[axis_];
    parts_ = ceil_div(shape_[axis_], items);
  }

  int64_t count() const { return count_of(shape_.first(axis_)) * parts_; }

  Slab operator[](int64_t index) const {
    Slab slab;
    for (size_t axis = axis_ + 1; axis < shape_.size(); ++axis) {
      slab.start[axis] = 0;
      slab.items *= slab.size[axis] = shape_[axis];
    }
    const int64_t part = index % parts_;
    index /= parts_;
    slab.start[axis_] = shape_[axis_] * part / parts_;
    slab.first = (index * shape_[axis_] + slab.start[axis_]) * slab.items;
    slab.items *= slab.size[axis_] = shape_[axis_] * (part + 1) / parts_ - slab.start[axis_];
    for (size_t axis = axis_; axis-- > 0; index /= shape_[axis]) {
      slab.start[axis] = index % shape_[axis];
      slab.size[axis] = 1;
    }
    return slab;
  }

 private:
  static constexpr int64_t kOne[] = {1};

  Extents shape_;
  size_t axis_;
  int64_t parts_ = 1;
};

}  // namespace unbent::kernels
