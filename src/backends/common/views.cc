// Ops that change only how memory is seen.

#include "ops/views.h"

#include <algorithm>

#include "backends/common/builtins.h"
#include "ir/core_ops.h"

namespace unbent {
namespace {

void point_at(const Call& call, const Sizes& shape, const Sizes& strides, int64_t offset = 0) {
  const View& in = call.input(0);
  View& out = call.output();
  out.set_layout(shape.data(), strides.data());
  call.blocks().assign(
      out, in.block,
      out.count() == 0 ? in.data : in.data + offset * static_cast<int64_t>(size_of(in.dtype())));
}

bool has_sizes(const View& view, const Call& call, const std::vector<Scalar>& sizes) {
  bool has = true;
  for (size_t axis = 0; axis < sizes.size(); ++axis) has &= view.shape()[axis] == call.size(sizes[axis]);
  return has;
}

void run_reshape(const Call& call, const std::vector<Scalar>& sizes) {
  const View& in = call.input(0);
  View& out = call.output();
  const Sizes shape = read_sizes(call, sizes);
  if (in.is_dense()) {
    out.set_dense_layout(shape.data());
    UNBENT_CHECK(out.count() == in.count());
    return call.blocks().assign(out, in.block, in.data);
  }
  const Extents wanted(shape.data(), sizes.size());
  UNBENT_CHECK(checked_count(wanted) == in.count());
  if (Sizes strides; reshape_strides(in.shape(), in.strides(), wanted, strides.data()))
    return point_at(call, shape, strides);
  if (in.dtype() == DType::String)
    return call.blocks().adopt(out, borrow(in).reshaped({wanted.begin(), wanted.end()}));
  LocalView copy(in.dtype(), in.rank());
  copy.set_dense_layout(in.shape().data());
  copy.data = call.allocate(0, wanted).data;
  call.device().copy(in, copy);
}

void run_transpose(const Call& call, const std::vector<int>& order) {
  Sizes shape;
  Sizes strides;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    shape[axis] = call.input(0).dim(order[axis]);
    strides[axis] = call.input(0).stride(order[axis]);
  }
  point_at(call, shape, strides);
}

void run_slice(Call& call, int axis, int64_t start, int64_t count, int64_t step) {
  const View& in = call.input(0);
  const __int128_t last = start + static_cast<__int128_t>(count - 1) * step;
  UNBENT_CHECK(count == 0 || (start >= 0 && start < in.dim(axis) && last >= 0 && last < in.dim(axis)));
  if (View& out = call.output();
      !call.layout_changed() && count == 1 && out.dim(axis) == 1 && out.count() > 0) {
    const auto size = static_cast<int64_t>(size_of(in.dtype()));
    return call.blocks().assign(out, in.block, in.data + start * in.stride(axis) * size);
  }
  Sizes shape;
  Sizes strides;
  for (int each = 0; each < in.rank(); ++each) {
    shape[each] = each == axis ? count : in.dim(each);
    strides[each] = in.stride(each) * (each == axis && count > 1 ? step : 1);
  }
  point_at(call, shape, strides, count == 0 ? 0 : start * in.stride(axis));
}

void run_expand(const Call& call, const std::vector<Scalar>& sizes) {
  const View& in = call.input(0);
  const Sizes shape = read_sizes(call, sizes);
  Sizes strides;
  for (int axis = 0; axis < in.rank(); ++axis) {
    UNBENT_CHECK(in.dim(axis) == shape[axis] || in.dim(axis) == 1);
    strides[axis] = in.dim(axis) == shape[axis] ? in.stride(axis) : 0;
  }
  point_at(call, shape, strides);
}

std::unique_ptr<const Kernel> view_kernel(const Node& node, ScalarSource& sizes) {
  if (const auto* reshape = node.as<ops::Reshape>()) {
    return make_kernel([shape = sizes.scalars(reshape->shape)](Call& call) {
      // In a loop, most views differ from one step to the next only in their addresses.
      const View& in = call.input(0);
      View& out = call.output();
      if (in.is_dense() && out.was_made_row_major() && out.count() == in.count() &&
          has_sizes(out, call, shape))
        return call.blocks().assign(out, in.block, in.data);
      run_reshape(call, shape);
    });
  }
  if (const auto* transpose = node.as<ops::Transpose>()) {
    return make_kernel([order = transpose->order](Call& call) { run_transpose(call, order); });
  }
  if (const auto* slice = node.as<ops::Slice>()) {
    return make_kernel([axis = slice->axis, start = sizes.scalar(slice->start),
                        count = sizes.scalar(slice->count), step = sizes.scalar(slice->step)](Call& call) {
      run_slice(call, axis, call.size(start), call.size(count), call.size(step));
    });
  }
  if (const auto* expand = node.as<ops::Expand>()) {
    return make_kernel([shape = sizes.scalars(expand->shape)](Call& call) { run_expand(call, shape); });
  }
  if (node.as<ReadSizes>() == nullptr) return nullptr;
  return make_kernel([](Call& call) { call.blocks().share(call.output(), call.input(0)); });
}

}  // namespace

std::optional<Lowered> lower_view(const Node& node, ScalarSource& sizes) {
  std::unique_ptr<const Kernel> kernel = view_kernel(node, sizes);
  if (!kernel) return std::nullopt;
  return Lowered{std::move(kernel), operands_of(node), Placement::Alias};
}

}  // namespace unbent
