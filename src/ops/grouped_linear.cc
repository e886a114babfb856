#include "ops/grouped_linear.h"

#include "ir/storable.h"
#include "ops/expr.h"
#include "ops/inference.h"
#include "ops/movement.h"

namespace unbent::ops {

Facts GroupedLinear::infer(Inference& in) const {
  expect_tensors(in, is_quantised ? kZeros + 1 : kWeights + 1);
  expect_dtype(in[kX], DType::F32, "the rows");
  expect_rank(in[kX], 2, "the rows");
  expect_dtype(in[kChoices], DType::I64, "the choices");
  expect_rank(in[kChoices], 1, "the choices");
  expect_rank(in[kWeights], 3, "the weights");
  Fact weights = in[kWeights];
  UNBENT_CHECK(weights.shape[0].is_constant());
  if (is_quantised) {
    const Dequantise& blocks = format.blocks;
    expect_dtype(weights, DType::U8, "the codes");
    expect_dtype(in[kZeros], DType::F32, "the zero points");
    weights = Dequantise(1, blocks.block, blocks.packed_bits).check(in, kWeights);
    UNBENT_CHECK(blocks.axis == 0 && blocks.block % 8 == 0 && mod(weights.shape[1], 8) == 0);
    for (const Input input : {kScales, kZeros}) {
      UNBENT_CHECK(in[input].shape[0] == weights.shape[0] && (blocks.block != 0 || in[input].shape[1] == 1));
    }
    UNBENT_CHECK(!format.rounds_input || (blocks.packed_bits != 0 && blocks.block % WeightOnly::kRun == 0 &&
                                          mod(weights.shape[1], WeightOnly::kRun) == 0));
  }
  if (!HalfWeights::holds(weights.dtype)) expect_dtype(weights, DType::F32, "the weights");
  agree(in, weights.shape[1], in[kX].shape[1], "the width of the rows");
  return {tensor_fact(DType::F32, {agree(in, in[kX].shape[0], in[kChoices].shape[0], "the number of choices"),
                                   weights.shape[2]})};
}

Values GroupedLinear::decompose(Builder& b, const Values& inputs) const {
  const Expr x(b, inputs[kX]);
  const auto multiply = [&](Value* rows, Value* weights) { return matmul(b, rows, weights); };
  Value* y = zero(b, x->dtype()).expand({x->dim(0), inputs[kWeights]->dim(2)});
  for (int64_t group = 0; group < inputs[kWeights]->dim(0).value(); ++group) {
    const Expr places = true_positions(equals(x.with(inputs[kChoices]), group));
    if (places->dim(0) == 0) continue;
    Values operands = {x.gather(places, 0)};
    for (Value* each : std::span(inputs).subspan(kWeights)) operands.push_back(x.with(each).at(0, group));
    Value* sums = is_quantised ? format.sums(b, operands, {multiply, 1})
                               : multiply(operands[0], cast(b, operands[1], x->dtype()));
    y = b.add(ScatterND(Reduction::None), {y, places.unsqueeze(1), sums});
  }
  return {y};
}

namespace {

const Storable kStorable{GroupedLinear()};

}  // namespace
}  // namespace unbent::ops
