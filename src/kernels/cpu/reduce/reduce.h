#pragma once

#include "kernels/cpu/arithmetic.h"
#include "kernels/cpu/reduce/turned.h"

// Plans hold no pointer to data, so they stay good while shapes and strides stay the same.

namespace unbent::kernels {

/// Reduces some axes to size 1. Floats are summed pairwise; Max and Min give NaN if any element is.
class ReducePlan {
 public:
  static bool supports(DType dtype, Combine combine);

  void prepare(Combine combine, const Strided& in, const Strided& out, AxisSet axes);
  void run(const Strided& in, const Strided& out, ThreadPool& pool) const;

  /// `factor` is 1, or for a mean the inverse of the number of elements.
  using Kernel = void (*)(const Panel& panel, const void* in, void* out, double factor);

 private:
  void run_in_parts(const float* in, float* out, ThreadPool& pool) const;

  Panels panels_;
  std::optional<TurnedFibres> turned_;
  Kernel kernel_;
  /// If set, threads share the one panel along its fibres, and this combines their results.
  Kernel merge_;
  double factor_;
  /// If the axes do not merge, the strides of a copy of the input in which they do.
  bool copies_;
  int64_t copy_strides_[kMaxRank];
};

/// The least and the largest of a row, in one pass. Both are NaN if any element is.
std::pair<float, float> extremes_of(const float* row, int64_t count);

/// Finds the largest or smallest element along an axis that is not empty, and its index: the first or
/// the last among equals. NaN is the most extreme. Both outputs have the same strides.
class ArgReducePlan {
 public:
  struct Choice {
    bool largest;
    bool last;
  };

  /// For a dtype whose Max a ReducePlan supports.
  void prepare(Choice choice, const Strided& in, Extents out_strides, int axis);
  void run(const void* in, void* values, int64_t* indices, ThreadPool& pool) const;

  using Kernel = void (*)(const Panel& panel, const void* in, void* values, int64_t* indices, Choice choice);

 private:
  Panels panels_;
  std::optional<TurnedFibres> turned_;
  Kernel kernel_;
  Choice choice_;
  DType dtype_;
};

struct ScanOptions {
  /// Sum or Product.
  Combine combine = Combine::Sum;
  bool exclusive = false;
  bool reverse = false;
};

/// Running sums or products along an axis, for a dtype that `is_native`. Floats accumulate in double.
void prefix_scan(const ScanOptions& options, const Strided& in, const Strided& out, int axis,
                 ThreadPool& pool);

/// Fills `values` with the largest or smallest elements along an axis, in order, and `indices`, which has
/// its strides, with their places. The lower index wins a tie; NaN is the largest. For a dtype that
/// `is_native`.
void top_k(bool largest, const Strided& in, const Strided& values, int64_t* indices, int axis,
           ThreadPool& pool);

}  // namespace unbent::kernels
