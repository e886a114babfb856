#include "ops/weight_format.h"

#include "ops/build.h"
#include "ops/inference.h"
#include "ops/rounded_runs.h"

namespace unbent::ops {
namespace {

Dims check_parts(Inference& in, size_t count, DType dtype) {
  for (size_t i = 0; i < count; ++i) UNBENT_CHECK(in[i].dtype == (i == 0 ? DType::F32 : dtype));
  Dims shape = in[1].shape;
  for (size_t part = 2; part < count; ++part) {
    UNBENT_CHECK(shape.size() == 2 && in[part].shape.size() == 2 && in[part].shape[0] == shape[0]);
    shape[1] = shape[1] + in[part].shape[1];
  }
  return shape;
}

template <class... Format>
void choose_format(Fields& f, std::variant<Format...>& format) {
  const auto chosen = static_cast<size_t>(f.choose(format.index(), name_list(Format::kName...)));
  if (chosen != format.index()) format = std::array{WeightFormat(Format())...}.at(chosen);
}

}  // namespace

Value* rounded_in_runs(Builder& b, Value* x) {
  Value* runs = reshape(b, x, {floor_div(product(x->shape()), WeightOnly::kRun), WeightOnly::kRun});
  Value* largest = reduce(b, Reduction::Max, apply(b, Fn::Abs, {runs}), {1});
  Value* unit = apply(b, Fn::Max, apply(b, Fn::Div, largest, INT8_MAX), std::numeric_limits<float>::min());
  return reshape(b, apply(b, Fn::Mul, {apply(b, Fn::Round, {apply(b, Fn::Div, {runs, unit})}), unit}),
                 x->shape());
}

void format_fields(Fields& f, WeightFormat& format) {
  choose_format(f, format);
  std::visit([&](auto& chosen) { chosen.fields(f); }, format);
}

Dims Float32Weights::check(Inference& in, size_t count, int /*column_axis*/) {
  return check_parts(in, count, DType::F32);
}

Value* Float32Weights::sums(Builder& b, std::span<Value* const> operands, const PlainProduct& plain) {
  Values parts;
  for (Value* part : operands.subspan(1))
    parts.push_back(plain.multiply(operands[0], cast(b, part, DType::F32)));
  return concat(b, parts, -1);
}

Dims HalfWeights::check(Inference& in, size_t count, int /*column_axis*/) {
  UNBENT_CHECK(holds(in[1].dtype) && rank_of(in[1]) == 2);
  return check_parts(in, count, in[1].dtype);
}

Value* HalfWeights::sums(Builder& b, std::span<Value* const> operands, const PlainProduct& plain) {
  return Float32Weights::sums(b, operands, plain);
}

Dims IntegerWeights::check(Inference& in, size_t count, int column_axis) {
  const auto is_byte = [&](Input input) {
    return in[input].dtype == DType::I8 || in[input].dtype == DType::U8;
  };
  UNBENT_CHECK(count == kScale && is_byte(kX) && is_byte(kWeights) && in[kFactors].dtype == DType::F32);
  UNBENT_CHECK(in[kZero].dtype == in[kX].dtype && in[kWeightZeros].dtype == in[kWeights].dtype);
  const Dims columns{in[kWeights].shape.at(column_axis)};
  UNBENT_CHECK(in[kZero].shape.empty() && in[kWeightZeros].shape == columns);
  UNBENT_CHECK(in[kFactors].shape == columns || in[kFactors].shape == Dims{1});
  return in[kWeights].shape;
}

Value* IntegerWeights::sums(Builder& b, std::span<Value* const> operands, const PlainProduct& plain) {
  Dims by_column(operands[kWeights]->rank(), 1);
  by_column[plain.column_axis] = operands[kWeightZeros]->dim(0);
  Value* x = centred(b, operands[kX], operands[kZero], DType::I32);
  Value* weights = centred(b, operands[kWeights], reshape(b, operands[kWeightZeros], by_column), DType::I32);
  return apply(b, Fn::Mul, {cast(b, plain.multiply(x, weights), DType::F32), operands[kFactors]});
}

Dims WeightOnly::check(Inference& in, size_t count, int /*column_axis*/) const {
  UNBENT_CHECK(count == kScale && blocks.axis == 0 && rank_of(in[kCodes]) == 2);
  UNBENT_CHECK(is_integer(in[kCodes].dtype) && size_of(in[kCodes].dtype) == 1);
  for (const Input input : {kX, kScales, kZeros}) UNBENT_CHECK(in[input].dtype == DType::F32);
  Dims shape = blocks.check(in, kCodes).shape;
  UNBENT_CHECK(!rounds_input || (blocks.block % kRun == 0 && mod(shape[0], kRun) == 0));
  return shape;
}

Value* WeightOnly::sums(Builder& b, std::span<Value* const> operands, const PlainProduct& plain) const {
  Value* weights = blocks.decompose(b, {operands[kCodes], operands[kScales], operands[kZeros]})[0];
  return plain.multiply(rounds_input ? rounded_in_runs(b, operands[kX]) : operands[kX], weights);
}

}  // namespace unbent::ops
