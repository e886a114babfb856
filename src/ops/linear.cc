#include "ops/linear.h"

#include "ir/graph.h"
#include "ops/build.h"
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

OpPtr unfused(const FusedConv& op) {
  if (op.transposed) return std::make_shared<ConvTranspose>(op.window, op.groups);
  return std::make_shared<Conv>(op.window, op.groups);
}

}  // namespace

std::string FusedProduct::epilogue_text() const {
  constexpr std::string_view kNames[] = {"",      " clamp",      " leaky",   " gelu", " gelu_tanh",
                                         " silu", " hard_swish", " sigmoid", " tanh"};
  const auto range = [](Range bounds) { return fmt::format("({}, {})", bounds.low, bounds.high); };
  std::string text(kNames[static_cast<size_t>(epilogue.activation)]);
  if (epilogue.activation == Activation::Clamp) text += range(epilogue.bounds);
  if (epilogue.activation == Activation::Leaky) text += fmt::format("({})", epilogue.slope);
  if (epilogue.has_gate) text += " gate";
  if (epilogue.has_residual) text += " residual";
  if (epilogue.clamp != Range{}) text += " limit" + range(epilogue.clamp);
  if (reaches_jump) text += " as written";
  return text;
}

void FusedProduct::check_epilogue(Inference& in, const Dims& result) const {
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

Value* FusedProduct::finish(Builder& b, Value* sums, const Values& inputs) const {
  const auto operands = std::span(inputs).last(epilogue.operand_count());
  Value* y = activate(b, epilogue, apply(b, Fn::Add, {apply(b, Fn::Mul, {sums, operands[0]}), operands[1]}));
  if (epilogue.has_gate) y = apply(b, Fn::Mul, {y, operands[2]});
  if (epilogue.has_residual) y = apply(b, Fn::Add, {y, operands.back()});
  return clamp_to(b, y, epilogue.clamp);
}

Values with_neutral_epilogue(Builder& b, Values operands, const Dim& columns) {
  for (const double value : {1, 0}) operands.push_back(expand(b, scalar(b, DType::F32, value), {columns}));
  return operands;
}

std::string Linear::attributes() const { return epilogue_text().erase(0, 1); }

Facts Linear::infer(Inference& in) const {
  UNBENT_CHECK(in.size() >= 2 + epilogue.operand_count() && in[0].dtype == DType::F32 &&
               !in[0].shape.empty());
  Dims shape = in[0].shape;
  shape.back() = 0;
  for (size_t i = 1; i < in.size() - epilogue.operand_count(); ++i) {
    UNBENT_CHECK(in[i].dtype == DType::F32 && in[i].shape.size() == 2);
    in.require(equal(in[0].shape.back(), in[i].shape[0]), "the weights take {} columns, but the input has {}",
               {in[i].shape[0], in[0].shape.back()});
    shape.back() = shape.back() + in[i].shape[1];
  }
  check_epilogue(in, shape);
  return {{.dtype = DType::F32, .shape = shape}};
}

Values Linear::decompose(Builder& b, const Values& inputs) const {
  Values parts;
  for (Value* part : weights(inputs)) parts.push_back(matmul(b, inputs[0], part));
  return {finish(b, concat(b, parts, -1), inputs)};
}

int Linear::input_axis(const Values& inputs, size_t input, int output_axis) const {
  const size_t parts = weights(inputs).size();
  const bool has_rows = input == 0 || input > parts + 2;
  if (output_axis + 1 < inputs[0]->rank()) return has_rows ? output_axis : kUnrelated;
  if (parts > 1) return kMixed;
  return input == 0 ? kUnrelated : inputs[input]->rank() - 1;
}

std::string FusedConv::attributes() const {
  return (transposed ? "transposed " : "") + unfused(*this)->attributes() + epilogue_text();
}

Dims FusedConv::sizes() const { return unfused(*this)->sizes(); }

Facts FusedConv::infer(Inference& in) const {
  UNBENT_CHECK(in.size() == 2 + epilogue.operand_count() && in[0].dtype == DType::F32);
  const Dims shape = (transposed ? transposed_convolved_shape : convolved_shape)(in, window, groups);
  check_epilogue(in, shape);
  return {{.dtype = DType::F32, .shape = shape}};
}

Values FusedConv::decompose(Builder& b, const Values& inputs) const {
  return {finish(b, b.add_all(unfused(*this), {inputs[0], inputs[1]})[0], inputs)};
}

int FusedConv::input_axis(const Values& /*inputs*/, size_t input, int output_axis) const {
  if (output_axis != 0) return kMixed;
  return input == 0 || input > 3 ? 0 : kUnrelated;
}

}  // namespace unbent::ops
