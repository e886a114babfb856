#include "kernels/cpu/product/tiny.h"

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/nest.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/tiny.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

constexpr int kSide = 4;

/// The rows from `begin` to `end` of all the matrices. `batch` steps through both operands.
template <class T, int kDepth>
HWY_FLATTEN void multiply_rows(const MatrixBatch& a, const MatrixBatch& b, const Nest<2>& batch,
                               Extents shape, int64_t begin, int64_t end, void* out) {
  // The compiler's own vector, since Highway cannot multiply 64-bit integers.
  using Row [[gnu::vector_size(kSide * sizeof(T))]] = T;
  const int64_t columns = shape.back();
  const std::array left_strides{a.strides.last(2)[0], a.strides.back()};
  const std::array right_strides{b.strides.last(2)[0], b.strides.back()};
  T* to = static_cast<T*>(out) + begin * columns;
  const T* last = static_cast<T*>(out) + end * columns;
  batch.visit_runs(begin, end, shape.last(2)[0],
                   [&](const auto& offsets, int64_t first, int64_t count) HWY_ATTR {
                     Row right[kDepth];
                     UNBENT_UNROLLED for (int k = 0; k < kDepth; ++k) {
                       const T* row = static_cast<const T*>(b.data) + offsets[1] + k * right_strides[0];
                       const auto at = [&](int64_t column) {
                         return row[std::min(column, columns - 1) * right_strides[1]];
                       };
                       right[k] = Row{at(0), at(1), at(2), at(3)};
                     }
                     const T* left = static_cast<const T*>(a.data) + offsets[0];
                     T* next = to;
                     for (int64_t row = first; row < first + count; ++row, next += columns) {
                       Row sum{};
                       UNBENT_UNROLLED for (int k = 0; k < kDepth; ++k) sum +=
                           left[row * left_strides[0] + k * left_strides[1]] * right[k];
                       // The spare lanes fall on rows that are still to be written.
                       if (last - next >= kSide) {
                         std::memcpy(next, &sum, sizeof sum);
                       } else {
                         UNBENT_UNROLLED for (int column = 0; column < kSide; ++column) {
                           if (column < columns) next[column] = sum[column];
                         }
                       }
                     }
                     to = next;
                   });
}

}  // namespace

void multiply_tiny_rows(const MatrixBatch& a, const MatrixBatch& b, const Nest<2>& batch, Extents shape,
                        int64_t depth, int64_t begin, int64_t end, void* out) {
  with_native_type(a.dtype, [&]<class Native>(Native) {
    using T = Wrapping<Native>;
    constexpr std::array kByDepth{multiply_rows<T, 1>, multiply_rows<T, 2>, multiply_rows<T, 3>,
                                  multiply_rows<T, kSide>};
    kByDepth[depth - 1](a, b, batch, shape, begin, end, out);
  });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

bool multiply_by_tiny(MatrixBatch a, MatrixBatch b, Extents shape, int64_t depth, void* out,
                      ThreadPool& pool) {
  constexpr int64_t kLongestSide = 4;
  if (depth > kLongestSide || shape.back() > kLongestSide || !is_native(a.dtype)) return false;
  Nest<2> batch;
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis)
    batch.push(shape[axis], {a.strides[axis], b.strides[axis]});
  pool.for_ranges(count_of(shape.first(shape.size() - 1)),
                  grain_for(2 * kLongestSide * static_cast<int64_t>(size_of(a.dtype))),
                  [&](int64_t begin, int64_t end) {
                    UNBENT_DISPATCH(multiply_tiny_rows)(a, b, batch, shape, depth, begin, end, out);
                  });
  return true;
}

}  // namespace unbent::kernels
#endif
