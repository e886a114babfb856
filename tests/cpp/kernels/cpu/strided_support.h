#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/elements.h"
#include "base/thread_pool.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels::strided_test {

inline int64_t offset_of(const Tensor& tensor, Extents index) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    offset += tensor.shape()[axis] == 1 ? 0 : index[axis] * tensor.strides()[axis];
  }
  return offset;
}

/// A size of 1 broadcasts.
inline double at(const Tensor& tensor, Extents index) { return real_at(tensor, offset_of(tensor, index)); }

/// Random arrays. Their memory is no larger than they need, so a sanitizer sees any overrun.
class Arrays {
 public:
  explicit Arrays(int seed) : engine_(seed + 1), trace_(__FILE__, __LINE__, "seed " + std::to_string(seed)) {
    engine_.discard(4);
  }

  int between(int64_t low, int64_t high) { return static_cast<int>(low + engine_() % (high - low + 1)); }
  bool one_in(int odds) { return between(1, odds) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  /// With at most `limit` elements, and none only if `may_be_empty`.
  Shape shape(int rank, int64_t limit = 1500, bool may_be_empty = true) {
    Shape shape(rank);
    for (int64_t& size : shape) {
      size = std::min<int64_t>(limit, pick({1, 2, 3, between(4, 9), between(10, 40), between(1, 700)}));
      limit /= size;
    }
    std::shuffle(shape.begin(), shape.end(), engine_);
    if (may_be_empty && rank > 0 && one_in(25)) shape[between(0, rank - 1)] = 0;
    return shape;
  }

  /// Dense, or transposed, with gaps, or reversed; with `repeats`, also with zero strides.
  Tensor strided(DType dtype, const Shape& shape, bool repeats = false) {
    std::vector<size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (one_in(3)) std::shuffle(order.begin(), order.end(), engine_);
    const bool irregular = one_in(3);
    Shape strides(shape.size());
    int64_t span = 1;
    int64_t first = 0;
    for (const size_t axis : order) {
      const int64_t stride = irregular && repeats && one_in(4) ? 0 : span + (irregular ? between(0, 1) : 0);
      const int64_t reach = std::max<int64_t>(shape[axis] - 1, 0) * stride;
      const bool reversed = irregular && one_in(4);
      strides[axis] = reversed ? -stride : stride;
      first += reversed ? reach : 0;
      span += reach;
    }
    const Tensor memory = Tensor::zeros(dtype, {span});
    return Tensor::view(dtype, shape, memory.data() + first * size_of(dtype), strides, memory.owner());
  }

  /// Whole numbers from `low` to `high`, times `unit`, in any layout.
  Tensor values(DType dtype, const Shape& shape, int64_t low = 0, int64_t high = 100, double unit = 1) {
    const Tensor tensor = strided(dtype, shape, true);
    for_each_index(
        shape, [&](Extents index) { set_real(tensor, offset_of(tensor, index), between(low, high) * unit); });
    return tensor;
  }

  Tensor floats(const Shape& shape) { return values(DType::F32, shape, -300, 300, 0.01); }

  /// Sometimes makes a few elements NaN or infinite.
  void spoil(const Tensor& tensor) {
    for (int left = tensor.count() > 0 && one_in(3) ? 3 : 0; left > 0; --left) {
      Shape index = tensor.shape();
      for (int64_t& i : index) i = between(0, i - 1);
      set_real(tensor, offset_of(tensor, index), pick<double>({NAN, INFINITY, -INFINITY}));
    }
  }

  DType any_size() { return pick({DType::U8, DType::I16, DType::F32, DType::F32, DType::I64}); }

 private:
  std::minstd_rand engine_;
  testing::ScopedTrace trace_;
};

inline ThreadPool& pool() {
  static ThreadPool threads(3);
  return threads;
}

/// The error may be `tolerance` times the larger of `floor` and the right value.
inline testing::AssertionResult holds(const Tensor& tensor, FunctionRef<double(const Shape& index)> expected,
                                      double tolerance = 0, double floor = 1) {
  testing::AssertionResult result = testing::AssertionSuccess();
  for_each_index(tensor.shape(), [&](Extents index) {
    const double right = expected({index.begin(), index.end()});
    const double found = at(tensor, index);
    if (!result || found == round_to(tensor.dtype(), right) || (std::isnan(found) && std::isnan(right)))
      return;
    if (std::isfinite(right) && std::abs(found - right) <= tolerance * std::max(floor, std::abs(right)))
      return;
    result = testing::AssertionFailure() << to_string(index) << " of " << to_string(tensor.shape()) << " is "
                                         << found << ", not " << right;
  });
  return result;
}

}  // namespace unbent::kernels::strided_test
