#include "ops/linear.h"

#include "ir/graph.h"
#include "ir/storable.h"
#include "ops/build.h"
#include "ops/inference.h"
#include "ops/sliding.h"

namespace unbent::ops {
namespace {

Value* clamp_to(Builder& b, Value* x, Range range) {
  if (range.low != Range().low) x = apply(b, Fn::Max, x, range.low);
  return range.high != Range().high ? apply(b, Fn::Min, x, range.high) : x;
}

Value* activate(Builder& b, const Epilogue& epilogue, Value* x) {
  switch (epilogue.activation) {
    case Activation::Clamp:
      return clamp_to(b, x, epilogue.bounds);
    case Activation::Leaky:
      return apply(b, Fn::Select, {apply(b, Fn::Less, x, 0.0), apply(b, Fn::Mul, x, epilogue.slope), x});
    default:
      for (const auto& [activation, fn] : kPlainActivations) {
        if (activation == epilogue.activation) return apply(b, fn, {x});
      }
      return x;
  }
}

void check_epilogue(Inference& in, const Epilogue& epilogue, const Dims& result) {
  UNBENT_CHECK(!epilogue.conversion || !epilogue.conversion->empty());
  const size_t first = in.size() - epilogue.operand_count();
  for (size_t i = first; i < in.size(); ++i) {
    const Dims expected = i < first + 2 ? Dims{result.back()} : result;
    UNBENT_CHECK(in[i].dtype == DType::F32 && in[i].shape.size() == expected.size());
    for (size_t axis = 0; axis < expected.size(); ++axis) {
      in.require(equal(in[i].shape[axis], expected[axis]), "expected a size of {}, found {}",
                 {expected[axis], in[i].shape[axis]});
    }
  }
}

/// The epilogue's decomposition.
Value* finish(Builder& b, const Epilogue& epilogue, Value* sums, std::span<Value* const> operands) {
  Value* y = activate(b, epilogue, apply(b, Fn::Add, {apply(b, Fn::Mul, {sums, operands[0]}), operands[1]}));
  if (epilogue.has_gate) y = apply(b, Fn::Mul, {y, operands[2]});
  if (epilogue.has_residual) y = apply(b, Fn::Add, {y, operands.back()});
  y = clamp_to(b, y, epilogue.clamp);
  return epilogue.conversion ? map(b, *epilogue.conversion, {y}) : y;
}

}  // namespace

void FusedProduct::fields(Fields& f) {
  format_fields(f, format);
  f("", epilogue)("as written", reaches_jump);
}

Facts FusedProduct::infer(Inference& in) const {
  UNBENT_CHECK(in.size() >= 2 + epilogue.operand_count());
  const size_t count = in.size() - epilogue.operand_count();
  Dims shape = result_shape(
      in, std::visit([&](const auto& chosen) { return chosen.check(in, count, column_axis()); }, format));
  check_epilogue(in, epilogue, shape);
  return {
      tensor_fact(epilogue.conversion ? epilogue.conversion->back().dtype : DType::F32, std::move(shape))};
}

Values FusedProduct::decompose(Builder& b, const Values& inputs) const {
  const auto operands = std::span(inputs).first(inputs.size() - epilogue.operand_count());
  const auto plainly = [&](Value* x, Value* weights) { return multiply(b, x, weights); };
  Value* sums = std::visit(
      [&](const auto& chosen) { return chosen.sums(b, operands, {plainly, column_axis()}); }, format);
  return {finish(b, epilogue, sums, std::span(inputs).subspan(operands.size()))};
}

int FusedProduct::input_axis(const Values& inputs, size_t input, int output_axis) const {
  const size_t bias = inputs.size() - epilogue.operand_count() + 1;
  if (input > bias) return output_axis;
  if (output_axis + 1 == inputs[0]->rank()) return kMixed;
  if (input != 0) return kUnrelated;
  return is_row_wise() || output_axis == 0 ? output_axis : kMixed;
}

bool FusedProduct::may_have_parts() const {
  return std::holds_alternative<Float32Weights>(format) || std::holds_alternative<HalfWeights>(format);
}

std::span<Value* const> FusedProduct::weights(const Values& inputs) const {
  return std::span(inputs).subspan(1, may_have_parts() ? inputs.size() - 1 - epilogue.operand_count() : 1);
}

Values with_neutral_epilogue(Builder& b, Values operands, const Dim& columns) {
  for (const double value : {1, 0}) operands.push_back(expand(b, scalar(b, DType::F32, value), {columns}));
  return operands;
}

Dims Linear::result_shape(Inference& in, const Dims& weights) const {
  Dims shape = in[0].shape;
  if (shape.empty()) fail("expected a vector or a matrix, found a scalar");
  UNBENT_CHECK(weights.size() == 2);
  agree(in, weights[0], shape.back(), "the columns of the input");
  shape.back() = weights[1];
  return shape;
}

Value* Linear::multiply(Builder& b, Value* x, Value* weights) const { return matmul(b, x, weights); }

void FusedConv::fields(Fields& f) {
  f("transposed", transposed)("", window)("groups", groups, 1);
  FusedProduct::fields(f);
}

OpPtr FusedConv::with_padding(const Dims& before, const Dims& after, const Dims& /*shape*/) const {
  auto padded = std::make_shared<FusedConv>(*this);
  padded->window = window.with_padding(before, after);
  return padded;
}

Dims FusedConv::result_shape(Inference& in, const Dims& /*weights*/) const {
  // With a spatial axis the weights are no matrix, so they are in one part and not in blocks.
  if (window.size.empty()) fail("expected a spatial axis, found none");
  UNBENT_CHECK(std::holds_alternative<Float32Weights>(format) || groups == 1 || !transposed);
  return (transposed ? transposed_convolved_shape : convolved_shape)(in, window, groups);
}

Value* FusedConv::multiply(Builder& b, Value* x, Value* weights) const {
  return transposed ? b.add(ConvTranspose(window, groups), {x, weights})
                    : b.add(Conv(window, groups), {x, weights});
}

const Storable kStorable{Linear(), FusedConv({}, 1, false)};

}  // namespace unbent::ops
