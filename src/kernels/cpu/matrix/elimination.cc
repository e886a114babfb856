#include "kernels/cpu/matrix/elimination.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matrix/elimination.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

using DoubleTag = hn::ScalableTag<double>;
constexpr int64_t kDoubleLanes = hn::MaxLanes(DoubleTag());

template <int kVectors>
HWY_INLINE void subtract_vectors(double* row, const double* factors, const double* others, int64_t stride,
                                 int64_t count) {
  const DoubleTag tag;
  hn::Vec<DoubleTag> sums[kVectors];
  UNBENT_UNROLLED
  for (int v = 0; v < kVectors; ++v) sums[v] = hn::LoadU(tag, row + v * kDoubleLanes);
  for (int64_t k = 0; k < count; ++k, others += stride) {
    const auto factor = hn::Set(tag, factors[k]);
    UNBENT_UNROLLED
    for (int v = 0; v < kVectors; ++v)
      sums[v] = hn::NegMulAdd(factor, hn::LoadU(tag, others + v * kDoubleLanes), sums[v]);
  }
  UNBENT_UNROLLED
  for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], tag, row + v * kDoubleLanes);
}

}  // namespace

/// Takes from a row, whose `width` is whole vectors, the multiples `factors` of `count` others.
void subtract_rows(double* row, int64_t width, const double* factors, const double* others, int64_t stride,
                   int64_t count) {
  int64_t j = 0;
  for (; j + 4 * kDoubleLanes <= width; j += 4 * kDoubleLanes)
    subtract_vectors<4>(row + j, factors, others + j, stride, count);
  for (; j < width; j += kDoubleLanes) subtract_vectors<1>(row + j, factors, others + j, stride, count);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

/// Columns that are eliminated together. They are whole vectors on every target.
constexpr int64_t kPanel = 8;
/// Columns of an inverse that are solved for together.
constexpr int64_t kStrip = 32;
/// Multiplications that are worth a task.
constexpr int64_t kGrain = 1 << 17;

int64_t whole_panels(int64_t columns) { return (columns + kPanel - 1) / kPanel * kPanel; }

/// A matrix with its rows reordered, as the product of a lower triangle, whose diagonal of ones is not
/// stored, and an upper one.
class Factors {
 public:
  explicit Factors(int64_t n)
      : n_(n),
        width_(whole_panels(n)),
        // An odd number of cache lines, so that a column spreads over the cache's sets.
        stride_(width_ | kPanel),
        memory_(n * stride_ * sizeof(double)),
        order_(n * sizeof(int64_t)) {}

  /// Gives the determinant.
  template <class T>
  double factorise(const T* matrix, ThreadPool& pool) {
    for (int64_t i = 0; i < n_; ++i) {
      std::fill_n(row(i) + width_ - kPanel, kPanel, 0.0);
      std::copy_n(matrix + i * n_, n_, row(i));
    }
    std::iota(order(), order() + n_, 0);
    double determinant = 1;
    for (int64_t first = 0; first < n_; first += kPanel) {
      const int64_t end = std::min(n_, first + kPanel);
      for (int64_t k = first; k < end; ++k) determinant *= eliminate_in_panel(k, end);
      if (end < n_) update_right_of_panel(first, pool);
    }
    return determinant;
  }

  template <class T>
  void invert(T* out, ThreadPool& pool) const {
    pool.for_ranges((n_ + kStrip - 1) / kStrip, 1 + kGrain / (n_ * n_ * kStrip),
                    [&](int64_t begin, int64_t end) {
                      const Scratch strip(n_ * kStrip * sizeof(double));
                      for (int64_t i = begin; i < end; ++i) solve_strip(i * kStrip, strip.as<double>(), out);
                    });
  }

 private:
  double* row(int64_t i) const { return memory_.as<double>() + i * stride_; }
  int64_t* order() const { return order_.as<int64_t>(); }

  /// Clears column `k` below the diagonal, and updates the columns before `end`. Gives the determinant's
  /// factor.
  double eliminate_in_panel(int64_t k, int64_t end) {
    int64_t best = k;
    double largest = std::abs(row(k)[k]);
    for (int64_t i = k + 1; i < n_; ++i) {
      if (const double size = std::abs(row(i)[k]); size > largest) {
        largest = size;
        best = i;
      }
    }
    double* top = row(k);
    if (best != k) {
      std::swap_ranges(top, top + n_, row(best));
      std::swap(order()[k], order()[best]);
    }
    const double pivot = top[k];
    for (int64_t i = k + 1; i < n_ && pivot != 0; ++i) {
      double* below = row(i);
      // A quotient, so that equal rows cancel exactly.
      const double factor = below[k] /= pivot;
      for (int64_t j = k + 1; j < end; ++j) below[j] -= factor * top[j];
    }
    return best == k ? pivot : -pivot;
  }

  void update_right_of_panel(int64_t first, ThreadPool& pool) const {
    poll_cancellation();
    const int64_t end = first + kPanel;
    const auto update = [&](int64_t from, int64_t to) {
      for (int64_t i = from; i < to; ++i) {
        subtract_(row(i) + end, width_ - end, row(i) + first, row(first) + end, stride_,
                  std::min(i - first, kPanel));
      }
    };
    update(first + 1, end);
    pool.for_ranges(n_ - end, 1 + kGrain / (kPanel * (width_ - end)),
                    [&](int64_t from, int64_t to) { update(end + from, end + to); });
  }

  /// Substitutes forwards and then backwards, for the columns of the identity from `first` on.
  template <class T>
  void solve_strip(int64_t first, double* strip, T* out) const {
    const int64_t columns = std::min(kStrip, n_ - first);
    const int64_t width = whole_panels(columns);
    const auto line = [=](int64_t i) { return strip + i * width; };
    std::fill(strip, line(n_), 0.0);
    for (int64_t j = 0; j < columns; ++j) line(first + j)[j] = 1;
    WorkMeter meter;
    for (int64_t i = first + 1; i < n_; ++i) {
      meter.add(n_);
      subtract_(line(i), width, row(i) + first, line(first), width, i - first);
    }
    for (int64_t i = n_ - 1; i >= 0; --i) {
      meter.add(n_);
      subtract_(line(i), width, row(i) + i + 1, line(i + 1), width, n_ - 1 - i);
      const double pivot = row(i)[i];
      for (int64_t j = 0; j < columns; ++j)
        out[i * n_ + order()[first + j]] = static_cast<T>(line(i)[j] /= pivot);
    }
  }

  int64_t n_;
  int64_t width_;
  int64_t stride_;
  Scratch memory_;
  Scratch order_;
  decltype(&N_SCALAR::subtract_rows) subtract_ = UNBENT_DISPATCH(subtract_rows);
};

/// The threads share out the matrices, or else work on each together.
template <class T>
void eliminate(const Strided& matrices, bool inverts, T* out, ThreadPool& pool) {
  const int64_t n = matrices.shape.back();
  const int64_t count = count_of(matrices.shape.first(matrices.shape.size() - 2));
  if (n == 0) {
    if (!inverts) std::fill_n(out, count, T{1});
    return;
  }
  const auto run = [&](int64_t begin, int64_t end, ThreadPool& inner) {
    Factors factors(n);
    for (int64_t i = begin; i < end; ++i) {
      const double determinant = factors.factorise(matrices.as<T>() + i * n * n, inner);
      if (inverts) {
        factors.invert(out + i * n * n, inner);
      } else {
        out[i] = static_cast<T>(determinant);
      }
    }
  };
  if (count == 0) return;
  if (count < pool.size() && n * n > kGrain / kPanel) return run(0, count, pool);
  pool.for_ranges(count, 1 + kGrain / (n * n) / (n + 32),
                  [&](int64_t begin, int64_t end) { run(begin, end, ThreadPool::serial()); });
}

void eliminate_any(const Strided& matrices, bool inverts, void* out, ThreadPool& pool) {
  matrices.dtype == DType::F32 ? eliminate(matrices, inverts, static_cast<float*>(out), pool)
                               : eliminate(matrices, inverts, static_cast<double*>(out), pool);
}

}  // namespace

void determinants(const Strided& matrices, void* out, ThreadPool& pool) {
  eliminate_any(matrices, /*inverts=*/false, out, pool);
}

void inverses(const Strided& matrices, void* out, ThreadPool& pool) {
  eliminate_any(matrices, /*inverts=*/true, out, pool);
}

}  // namespace unbent::kernels
#endif
