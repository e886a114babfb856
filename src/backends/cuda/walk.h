#pragma once

#include <array>

#include "kernels/cuda/arguments.h"
#include "runtime/view.h"

namespace unbent::cuda {

using Strides = std::array<int64_t, kMaxRank>;

/// An operand, with a stride for each axis of the shape that is walked.
struct Strided {
  const void* data = nullptr;
  Strides strides{};
};

/// An axis of size 1 gets a stride of 0, so that it broadcasts.
Strided strided(const View& view);

/// Sets the divisors, once the rest is set.
void complete(Space& space);

/// Fills in a walk over `shape` in row-major order, with axes merged where every operand allows. At most
/// kMaxAxes of the sizes may differ from 1.
void plan_walk(Extents shape, std::span<const Strided> operands, Space& space, Array* arrays);

template <int kCount>
Arrays<kCount> walk_of(Extents shape, const Strided (&operands)[kCount]) {
  Arrays<kCount> walk{};
  plan_walk(shape, operands, walk.space, walk.arrays);
  return walk;
}

/// A shape as two of the same rank, with each size in one of them and 1 in the other.
class SplitShape {
 public:
  /// `inner` has a bit for each axis.
  SplitShape(Extents shape, uint32_t inner);

  Extents outer() const { return {outer_.data(), rank_}; }
  Extents inner() const { return {inner_.data(), rank_}; }

 private:
  size_t rank_;
  Strides outer_{};
  Strides inner_{};
};

inline Floats floats_of(const View& view) { return {view.data, view.dtype() == DType::F16}; }

// The blocks that a launch needs.
inline int64_t for_threads(int64_t count) { return ceil_div(count, kThreads); }
inline int64_t for_batches(int64_t count) { return ceil_div(count, kThreads * kBatch); }
inline int64_t for_warps(int64_t count) { return ceil_div(count, kWarps); }

}  // namespace unbent::cuda
