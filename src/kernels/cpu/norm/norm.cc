#include "kernels/cpu/norm/norm.h"

#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/norm/norm_loops.h"

namespace unbent::kernels {
namespace {

int64_t stride_of(const Strided& array, size_t axis) {
  return array.shape[axis] == 1 ? 0 : array.strides[axis];
}

bool is_contiguous(const NormNest& runs, int64_t run_size) {
  for (int axis = runs.rank(); axis-- > 0; run_size *= runs[axis].size) {
    if (runs[axis].strides[kInput] != run_size || runs[axis].strides[kOutput] != run_size) return false;
  }
  return true;
}

/// False if the layout has no vector loop.
bool try_vector_loops(const NormOptions& options, const NormArrays& arrays, AxisSet axes, ThreadPool& pool) {
  const auto& [x, scale, bias, out] = arrays;
  NormRows split;
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    (contains(axes, axis) ? split.runs : split.rows)
        .push(x.shape[axis],
              {x.strides[axis], stride_of(scale, axis), stride_of(bias, axis), out.strides[axis]});
  }
  const NormData data{x.as<float>(), scale.as<float>(), bias.as<float>(), out.as<float>()};
  split.rows.follow(kOutput);
  split.runs.follow(kOutput);
  split.run = split.runs.pop();
  if (suits_vectors(split.run) && is_contiguous(split.runs, split.run.size)) {
    normalise_rows(options, split, data, pool);
    return true;
  }

  const bool grouped = split.run.strides[kOutput] == 1;
  NormColumns matrix{.rows = grouped ? split.runs.pop() : split.run, .group = grouped ? split.run.size : 1};
  const auto groups = split.rows.pop();
  NormNest columns;
  columns.push(groups.size, groups.strides);
  if (grouped) columns.push(split.run.size, split.run.strides);
  matrix.columns = columns.pop();
  if (columns.rank() > 0 || split.runs.rank() > 0 || !suits_vectors(matrix.columns)) return false;
  matrix.planes = split.rows;
  normalise_columns(options, matrix, data, pool);
  return true;
}

/// A copy of an array, broadcast to `shape`, in which some axes come last.
class Regrouped {
 public:
  Regrouped(const Strided& array, Extents shape, AxisSet axes, ThreadPool& pool)
      : memory_(count_of(shape) * sizeof(float)), shape_(shape) {
    int64_t from_strides[kMaxRank];
    for (size_t axis = 0; axis < shape.size(); ++axis) from_strides[axis] = stride_of(array, axis);
    strides_with_axes_inside(shape, axes, strides_);
    copy({array.data, DType::F32, shape, from_strides}, view(), pool);
  }

  Strided view() const { return {memory_.as<void>(), DType::F32, shape_, {strides_, shape_.size()}}; }

 private:
  Scratch memory_;
  Extents shape_;
  int64_t strides_[kMaxRank];
};

}  // namespace

void normalise(const NormOptions& options, const NormArrays& arrays, AxisSet axes, ThreadPool& pool) {
  if (arrays.x.count() == 0 || try_vector_loops(options, arrays, axes, pool)) return;
  if (arrays.x.data != arrays.out.data) copy(arrays.x, arrays.out, pool);
  if (try_vector_loops(options, {arrays.out, arrays.scale, arrays.bias, arrays.out}, axes, pool)) return;
  const Regrouped x(arrays.out, arrays.x.shape, axes, pool);
  const Regrouped scale(arrays.scale, arrays.x.shape, axes, pool);
  const Regrouped bias(arrays.bias, arrays.x.shape, axes, pool);
  try_vector_loops(options, {x.view(), scale.view(), bias.view(), x.view()}, axes, pool);
  copy(x.view(), arrays.out, pool);
}

}  // namespace unbent::kernels
