#include "ops/progression.h"

#include "ir/storable.h"
#include "ops/expr.h"
#include "ops/inference.h"

namespace unbent::ops {

Facts Progression::infer(Inference& in) const {
  expect_tensors(in, 2);
  expect_numbers(in[0]);
  expect_rank(in[0], 0, "the start");
  expect_dtype(in[1], in[0].dtype, "the step");
  expect_rank(in[1], 0, "the step");
  require_not_negative(in, count, "a size");
  return {tensor_fact(in[0].dtype, {count})};
}

std::vector<Datum> Progression::evaluate(const Evaluation& call) const {
  // The decomposition folds only if the count is a number.
  return Progression(call.size(count)).Op::evaluate(call);
}

Values Progression::decompose(Builder& b, const Values& inputs) const {
  return {counting(b, count).to(inputs[0]->dtype()) * Expr(b, inputs[1]) + Expr(b, inputs[0])};
}

const Storable kStorable{Progression(0)};

}  // namespace unbent::ops
