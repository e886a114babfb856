#include "ops/build.h"

#include <algorithm>
#include <numeric>

#include "ops/inference.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/views.h"

namespace unbent::ops {
namespace {

void require(Builder& b, const Check& check) { b.require(check.condition, check.message, check.sizes); }

Value* source_of(const Value* view) { return view->producer->inputs[0]; }

bool all_are(const Dims& dims, int64_t value) {
  return std::ranges::count(dims, Dim(value)) == std::ssize(dims);
}

/// The slice of one element that `index` picks, with the axes of `index_shape` in place of `axis`.
Value* pick(Builder& b, Value* x, const Dim& index, const Dims& index_shape, int axis) {
  const Dim& size = x->dim(axis);
  b.require(both(less_equal(-size, index), less(index, size)),
            "index {} is out of range: expected {} to {} for an axis of size {}",
            {index, -size, size - 1, size});
  Dims shape = x->shape();
  shape.insert(shape.erase(shape.begin() + axis), index_shape.begin(), index_shape.end());
  return reshape(b, slice(b, x, axis, select(less(index, 0), index + size, index), 1), std::move(shape));
}

}  // namespace

int normal_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Value* reshape(Builder& b, Value* x, Dims shape) {
  expect_tensor(x->fact);
  if (x->shape() == shape) return x;
  if (x->made_by<Reshape>() != nullptr) return reshape(b, source_of(x), std::move(shape));
  return b.add(Reshape(std::move(shape)), {x});
}

Value* with_rank(Builder& b, Value* x, int rank) {
  if (x->rank() > rank) fail("expected rank {} or less, found {}", rank, to_string(x->fact));
  return reshape(b, x, joined(Dims(rank - x->rank(), 1), x->shape()));
}

Value* unsqueeze(Builder& b, Value* x, int axis) {
  Dims shape = x->shape();
  shape.insert(shape.begin() + normal_axis(axis, x->rank() + 1), 1);
  return reshape(b, x, std::move(shape));
}

Value* squeeze(Builder& b, Value* x, int axis) {
  axis = normal_axis(axis, x->rank());
  b.require(equal(x->dim(axis), 1), "expected a size of 1 on axis {} to squeeze, found {}",
            {axis, x->dim(axis)});
  Dims shape = x->shape();
  shape.erase(shape.begin() + axis);
  return reshape(b, x, std::move(shape));
}

Value* transpose(Builder& b, Value* x, std::vector<int> order) {
  expect_tensor(x->fact);
  for (int& axis : order) axis = normal_axis(axis, x->rank());
  expect_permutation(order, x->rank());
  if (std::ranges::is_sorted(order)) return x;
  if (const auto* inner = x->made_by<Transpose>()) {
    for (int& axis : order) axis = inner->order[axis];
    return transpose(b, source_of(x), std::move(order));
  }
  return b.add(Transpose(std::move(order)), {x});
}

Value* move_axis(Builder& b, Value* x, int from, int to) {
  from = normal_axis(from, x->rank());
  std::vector<int> order(x->rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + normal_axis(to, x->rank()), from);
  return transpose(b, x, std::move(order));
}

Value* slice(Builder& b, Value* x, int axis, const Dim& start, const Dim& count, const Dim& step) {
  expect_tensor(x->fact);
  axis = normal_axis(axis, x->rank());
  const Dim stride = count == 0 || count == 1 ? 1 : step;
  if (start == 0 && stride == 1 && count == x->dim(axis)) return x;
  if (const auto* inner = x->made_by<Slice>(); inner != nullptr && inner->axis == axis) {
    require(b, slice_check(inner->count, start, count, stride));
    return slice(b, source_of(x), axis, inner->start + start * inner->step, count, stride * inner->step);
  }
  return b.add(Slice(axis, start, count, stride), {x});
}

Value* expand(Builder& b, Value* x, Dims shape) {
  const int rank = static_cast<int>(shape.size());
  if (x->made_by<Expand>() != nullptr && x->rank() <= rank && x->shape() != shape) {
    for (int axis = -x->rank(); axis < 0; ++axis) require(b, expand_check(x->dim(axis), shape[rank + axis]));
    return expand(b, source_of(x), std::move(shape));
  }
  x = with_rank(b, x, rank);
  return x->shape() == shape ? x : b.add(Expand(std::move(shape)), {x});
}

Value* concat(Builder& b, const Values& parts, int axis) {
  if (parts.empty()) fail("expected at least one tensor to join, found none");
  Values kept;
  for (Value* part : parts) {
    expect_tensor(part->fact);
    expect_dtype(part->fact, parts[0]->dtype(), "each joined tensor");
    // PyTorch lets a vector of no elements join tensors of any rank.
    if (part->shape() != Dims{0} && part->dim(normal_axis(axis, part->rank())) != 0) kept.push_back(part);
  }
  if (kept.empty()) return *std::ranges::max_element(parts, {}, &Value::rank);
  return kept.size() == 1 ? kept[0] : b.add(Concat(normal_axis(axis, kept[0]->rank())), kept);
}

Value* pad(Builder& b, Value* x, Dims before, Dims after, Value* fill) {
  if (all_are(before, 0) && all_are(after, 0)) return x;
  return b.add(Pad(std::move(before), std::move(after)), {x, reshape(b, fill, {})});
}

Value* gather(Builder& b, Value* x, Value* indices, int axis) {
  expect_tensor(x->fact);
  axis = normal_axis(axis, x->rank());
  if (!is_integer(indices->dtype())) fail("expected integer indices, found {}", to_string(indices->fact));
  const std::optional<Dims>& contents = indices->fact.contents;
  if (contents && contents->size() == 1) return pick(b, x, contents->front(), indices->shape(), axis);
  return b.add(Gather(axis), {x, cast(b, indices, DType::I64)});
}

Value* reduce(Builder& b, Reduction reduction, Value* x, std::vector<int> axes) {
  expect_tensor(x->fact);
  for (int& axis : axes) axis = normal_axis(axis, x->rank());
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  if (std::ranges::all_of(axes, [x](int axis) { return x->dim(axis) == 1; })) return x;
  return b.add(Reduce(reduction, std::move(axes)), {x});
}

Value* matmul(Builder& b, Value* left, Value* right) {
  if (left->rank() == 0 || right->rank() == 0) {
    fail("expected vectors or matrices, found {} and {}", to_string(left->fact), to_string(right->fact));
  }
  if (right->rank() == 1) return squeeze(b, matmul(b, left, unsqueeze(b, right, 1)), -1);
  if (left->rank() == 1) return squeeze(b, matmul(b, unsqueeze(b, left, 0), right), -2);
  const int rank = std::max(left->rank(), right->rank());
  return b.add(MatMul(), {with_rank(b, left, rank), with_rank(b, right, rank)});
}

std::vector<int> inverse(std::span<const int> order) {
  std::vector<int> result(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) result.at(order[axis]) = axis;
  return result;
}

}  // namespace unbent::ops
