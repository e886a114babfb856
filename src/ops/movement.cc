#include "ops/movement.h"

#include <algorithm>

#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/strided.h"

namespace unbent::ops {

Facts Concat::infer(Inference& in) const {
  if (in.size() == 0) fail("expected at least one tensor to join, found none");
  expect_tensors(in, in.size());
  expect_axis(axis, rank_of(in[0]));
  Dims shape = in[0].shape;
  Dims lengths;
  int64_t fixed = 0;
  for (size_t i = 0; i < in.size(); ++i) {
    expect_dtype(in[i], in[0].dtype, "each joined tensor");
    expect_rank(in[i], rank_of(in[0]), "each joined tensor");
    for (int other = 0; other < rank_of(in[0]); ++other) {
      if (other != axis)
        shape[other] = agree(in, shape[other], in[i].shape[other], "a size off the axis of joining");
    }
    const Dim& length = lengths.emplace_back(in[i].shape[axis]);
    if (length.is_constant() && (__builtin_add_overflow(fixed, length.value(), &fixed) || fixed > kMaxAmount))
      fail("the joined size overflows");
  }
  shape[axis] = sum(lengths);
  return {tensor_fact(in[0].dtype, std::move(shape))};
}

std::vector<Datum> Concat::evaluate(const Evaluation& call) const {
  std::vector<Tensor> parts;
  parts.reserve(call.inputs.size());
  for (size_t i = 0; i < call.inputs.size(); ++i) parts.push_back(call.tensor(i));
  return {concatenated(parts, axis)};
}

int Concat::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const {
  return output_axis == axis ? kMixed : output_axis;
}

OpPtr Concat::permuted(const Values& /*inputs*/, std::span<const int> order) const {
  return std::make_shared<Concat>(permuted_axis(order, axis));
}

Facts Pad::infer(Inference& in) const {
  expect_tensors(in, 2);
  expect_dtype(in[1], in[0].dtype, "the fill value");
  expect_rank(in[1], 0, "the fill value");
  Dims shape = in[0].shape;
  if (before.size() != shape.size() || after.size() != shape.size()) {
    fail("expected pads for {} axes, found {} before and {} after", shape.size(), before.size(),
         after.size());
  }
  for (const Dim& amount : sizes()) require_within(in, amount, 0, kMaxAmount, "a pad");
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = before[axis] + shape[axis] + after[axis];
  return {tensor_fact(in[0].dtype, std::move(shape))};
}

std::vector<Datum> Pad::evaluate(const Evaluation& call) const {
  const Tensor& x = call.tensor(0);
  const Tensor out(x.dtype(), call.shape());
  copy_into(out, expanded(call.tensor(1).reshaped(Shape(x.rank(), 1)), out.shape()));
  Tensor inside = out;
  for (int axis = 0; axis < x.rank(); ++axis) {
    inside = sliced(inside, axis, call.size(before[axis]), x.shape()[axis]);
  }
  copy_into(inside, x);
  return {owning(out)};
}

int Pad::input_axis(const Values& /*inputs*/, size_t input, int output_axis) const {
  if (before.at(output_axis) != 0 || after.at(output_axis) != 0) return kMixed;
  return input == 0 ? output_axis : kUnrelated;
}

OpPtr Pad::permuted(const Values& /*inputs*/, std::span<const int> order) const {
  return std::make_shared<Pad>(permuted_dims(order, before), permuted_dims(order, after));
}

Facts NonZero::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_dtype(in[0], DType::Bool, "the mask");
  const Dim count = product(in[0].shape);
  const Dim found = in.fresh({.low = 0, .high = count.is_constant() ? count.value() : INT64_MAX});
  return {tensor_fact(DType::I64, {rank_of(in[0]), found})};
}

std::vector<Datum> NonZero::evaluate(const Evaluation& call) const {
  const Tensor mask = call.dense(0);
  const uint8_t* truth = mask.data<uint8_t>();
  const int64_t count = mask.count() - std::count(truth, truth + mask.count(), 0);
  const Tensor out(DType::I64, {mask.rank(), count});
  int64_t found = 0;
  for_each_index(mask.shape(), [&](Extents index) {
    if (*truth++ == 0) return;
    for (int axis = 0; axis < mask.rank(); ++axis) out.data<int64_t>()[axis * count + found] = index[axis];
    ++found;
  });
  return {out};
}

const Storable kStorable{Concat(0), Pad({}, {}), NonZero()};

}  // namespace unbent::ops
