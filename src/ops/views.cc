#include "ops/views.h"

#include <algorithm>

#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/strided.h"

namespace unbent::ops {
namespace {

/// Sizes read from data can be so large that their product wraps round to the right count.
void require_no_overflow(Inference& in, const Dims& shape, const Dim& count) {
  if (std::ranges::none_of(shape, [](const Dim& size) { return size.bounds().low == INT64_MIN; })) return;
  Dim left = count;
  for (const Dim& size : shape) left = floor_div(left, size);
  in.require(either(equal(count, 0), equal(left, 1)),
             "expected a shape of {} elements, found one that overflows", {count});
}

std::string holes(size_t count) {
  std::string text = "[";
  for (size_t i = 0; i < count; ++i) text += i == 0 ? "{}" : ", {}";
  return text + "]";
}

}  // namespace

Facts Reshape::infer(Inference& in) const {
  expect_tensors(in, 1);
  for (const Dim& size : shape) require_not_negative(in, size, "a size of the new shape");
  Fact fact = tensor_fact(in[0].dtype, shape);
  const Dim count = product(in[0].shape);
  const Dim new_count = product(shape);
  if (count != new_count) {
    in.require(equal(count, new_count),
               fmt::format("cannot reshape {} to {}: expected {{}} elements, found {{}}",
                           holes(in[0].shape.size()), holes(shape.size())),
               joined(joined(in[0].shape, shape), {new_count, count}));
    require_no_overflow(in, shape, count);
  }
  return {std::move(fact)};
}

std::vector<Datum> Reshape::evaluate(const Evaluation& call) const {
  return {call.tensor(0).reshaped(call.shape())};
}

Facts Transpose::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_permutation(order, rank_of(in[0]));
  return {tensor_fact(in[0].dtype, permuted_dims(order, in[0].shape))};
}

std::vector<Datum> Transpose::evaluate(const Evaluation& call) const {
  return {call.tensor(0).transposed(order)};
}

int Transpose::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const {
  return order.at(output_axis);
}

Facts Slice::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_axis(axis, rank_of(in[0]));
  const Check check = slice_check(in[0].shape[axis], start, count, step);
  in.require(check.condition, check.message, check.sizes);
  Dims shape = in[0].shape;
  shape[axis] = count;
  return {tensor_fact(in[0].dtype, std::move(shape))};
}

std::vector<Datum> Slice::evaluate(const Evaluation& call) const {
  return {sliced(call.tensor(0), axis, call.size(start), call.size(count), call.size(step))};
}

int Slice::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const {
  return output_axis == axis ? kMixed : output_axis;
}

OpPtr Slice::permuted(const Values& /*inputs*/, std::span<const int> order) const {
  return std::make_shared<Slice>(permuted_axis(order, axis), start, count, step);
}

Facts Expand::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_rank(in[0], static_cast<int>(shape.size()), "the tensor to expand");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (in[0].shape[axis] == shape[axis]) continue;
    require_not_negative(in, shape[axis], "a size of the new shape");
    const Check check = expand_check(in[0].shape[axis], shape[axis]);
    in.require(check.condition, check.message, check.sizes);
  }
  return {tensor_fact(in[0].dtype, shape)};
}

std::vector<Datum> Expand::evaluate(const Evaluation& call) const {
  return {expanded(call.tensor(0), call.shape())};
}

OpPtr Expand::permuted(const Values& /*inputs*/, std::span<const int> order) const {
  return std::make_shared<Expand>(permuted_dims(order, shape));
}

const Storable kStorable{Reshape({}), Transpose({}), Slice(0, 0, 0), Expand({})};

}  // namespace unbent::ops
