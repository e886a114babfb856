#include "ops/byte_scale.h"

#include <numeric>

#include "ir/storable.h"
#include "ops/inference.h"

namespace unbent::ops {

Facts ByteScale::infer(Inference& in) const {
  expect_tensors(in, 2);
  expect_floats(in[0]);
  UNBENT_CHECK(in[1].dtype == in[0].dtype && in[1].shape == in[0].shape && product(in[0].shape) == 1);
  const Fact number = tensor_fact(in[0].dtype, in[0].shape);
  return {number, number, tensor_fact(DType::U8, {})};
}

Values ByteScale::decompose(Builder& b, const Values& inputs) const {
  const Expr low = minimum(Expr(b, inputs[0]), 0);
  const Expr range = maximum(Expr(b, inputs[1]), 0) - low;
  const Expr scale = where(equals(range, 0), 1, range / UINT8_MAX);
  const Expr zero = (-low / scale).apply(Fn::Round).to(DType::U8);
  return {scale, zero.to(scale->dtype()), zero.reshape({})};
}

DynamicallyQuantised quantised_dynamically(const Expr& x) {
  std::vector<int> axes(x->rank());
  std::iota(axes.begin(), axes.end(), 0);
  const Values extremes{x.reduce(Reduction::Min, axes), x.reduce(Reduction::Max, axes)};
  const Values found = x.builder().add_all(std::make_shared<ByteScale>(), extremes);
  const Expr scale = x.with(found[0]);
  return {((x / scale).apply(Fn::Round) + x.with(found[1])).to(DType::U8), scale.reshape({}),
          x.with(found[2])};
}

const Storable kStorable{ByteScale()};

}  // namespace unbent::ops
