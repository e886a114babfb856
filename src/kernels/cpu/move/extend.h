#pragma once

#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// The part of an array from `first` on along an axis, `count` long.
class Stretch {
 public:
  Stretch(const Strided& whole, int axis, int64_t first, int64_t count);
  Stretch(const Stretch&) = delete;
  Stretch& operator=(const Stretch&) = delete;

  operator const Strided&() const { return part_; }

 private:
  int64_t shape_[kMaxRank];
  Strided part_;
};

/// Whether `longer`, which starts where `past` does, has the same elements at other addresses.
bool must_spread(const Strided& past, const Strided& longer);

/// Puts what `past` has from `first` on along an axis at the same indices of an array that is at least as
/// long. The two may start at one address, if they are both dense or have the same strides: then `first` is
/// 0.
void extend(const Strided& past, const Strided& longer, int axis, int64_t first, ThreadPool& pool);

}  // namespace unbent::kernels
