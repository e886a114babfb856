#include "ops/quantised.h"

#include "ops/build.h"
#include "ops/inference.h"
#include "ops/sliding.h"

namespace unbent::ops {
namespace {

/// Repeats each element along `axis`, to `count` in all.
Value* repeated(Builder& b, Value* x, int axis, int64_t times, const Dim& count) {
  if (x->dim(axis) == 1) return x;
  return gather(b, x, apply(b, Fn::Div, {iota(b, count), integer(b, DType::I64, times)}), axis);
}

Value* unpacked(Builder& b, Value* bytes, int axis, int bits) {
  const int per_byte = 8 / bits;
  const Dim count = bytes->dim(axis) * per_byte;
  Dims along(bytes->rank() - axis, 1);
  along[0] = count;
  Value* shifts = cast(b, apply(b, Fn::Mod, apply(b, Fn::Mul, iota(b, count), bits), 8), DType::U8);
  Value* shifted =
      apply(b, Fn::ShiftRight, {repeated(b, bytes, axis, per_byte, count), reshape(b, shifts, along)});
  return apply(b, Fn::And, shifted, (1 << bits) - 1);
}

Value* minus(Builder& b, Value* codes, Value* zeros, DType dtype) {
  return apply(b, Fn::Sub, {cast(b, codes, dtype), cast(b, zeros, dtype)});
}

Value* rounded_in_runs(Builder& b, Value* x) {
  Value* runs = reshape(b, x, {floor_div(product(x->shape()), NarrowLinear::kRun), NarrowLinear::kRun});
  Value* largest = reduce(b, Reduction::Max, apply(b, Fn::Abs, {runs}), {1});
  Value* unit = apply(b, Fn::Max, apply(b, Fn::Div, largest, INT8_MAX), std::numeric_limits<float>::min());
  return reshape(b, apply(b, Fn::Mul, {apply(b, Fn::Round, {apply(b, Fn::Div, {runs, unit})}), unit}),
                 x->shape());
}

/// The shape of x [..., K] times weights [K, N].
Dims product_shape(Inference& in, Dims x, const Dims& weights) {
  if (x.empty()) fail("expected a vector or a matrix, found a scalar");
  UNBENT_CHECK(weights.size() == 2);
  agree(in, weights[0], x.back(), "the columns of the input");
  x.back() = weights[1];
  return x;
}

/// For a product whose operands past `bias` have the shape of the result.
int row_axis(size_t input, size_t bias, int output_axis, int row_axes) {
  if (output_axis >= row_axes) return Op::kMixed;
  return input == 0 || input > bias ? output_axis : Op::kUnrelated;
}

}  // namespace

std::string Dequantise::attributes() const {
  return fmt::format("axis={} block={} packed_bits={}", axis, block, packed_bits);
}

Fact Dequantise::check(Inference& in, size_t first) const {
  UNBENT_CHECK(block >= 0 && (packed_bits == 0 || packed_bits == 2 || packed_bits == 4));
  const Fact& codes = in[first];
  const DType dtype = in[first + 1].dtype;
  UNBENT_CHECK(dtype == DType::F32 || dtype == DType::I32);
  expect_numbers(codes);
  if (block != 0 || packed_bits != 0) expect_axis(axis, rank_of(codes));
  Dims shape = codes.shape;
  if (packed_bits != 0) {
    expect_dtype(codes, DType::U8, "packed weights");
    shape[axis] = shape[axis] * (8 / packed_bits);
  }
  for (const size_t input : {first + 1, first + 2}) {
    const std::string_view what = input == first + 1 ? "the scales" : "the zero points";
    expect_numbers(in[input]);
    expect_rank(in[input], rank_of(codes), what);
    for (int each = 0; each < rank_of(codes); ++each) {
      const Dim& size = in[input].shape[each];
      if (size != 1)
        agree(in, each == axis && block != 0 ? ceil_div(shape[each], block) : shape[each], size,
              fmt::format("axis {} of {}", each, what));
    }
  }
  return tensor_fact(dtype, std::move(shape));
}

Facts Dequantise::infer(Inference& in) const {
  expect_tensors(in, 3);
  return {check(in, 0)};
}

Values Dequantise::decompose(Builder& b, const Values& inputs) const {
  Value* codes = packed_bits != 0 ? unpacked(b, inputs[0], axis, packed_bits) : inputs[0];
  const auto parameter = [&](Value* value) {
    if (block != 0) value = repeated(b, value, axis, block, codes->dim(axis));
    Dims shape = codes->shape();
    for (int each = 0; each < codes->rank(); ++each) {
      if (value->dim(each) == 1) shape[each] = 1;
    }
    return reshape(b, value, std::move(shape));
  };
  return {
      apply(b, Fn::Mul, {minus(b, codes, parameter(inputs[2]), inputs[1]->dtype()), parameter(inputs[1])})};
}

std::string IntegerProduct::attributes() const {
  return (window ? Conv(*window, 1).attributes() : "linear") + epilogue_text();
}

Dims IntegerProduct::sizes() const { return window ? Conv(*window, 1).sizes() : Dims(); }

Facts IntegerProduct::infer(Inference& in) const {
  expect_tensors(in, kScale + epilogue.operand_count());
  const auto is_byte = [&](Input input) {
    return in[input].dtype == DType::I8 || in[input].dtype == DType::U8;
  };
  UNBENT_CHECK(is_byte(kX) && is_byte(kWeights) && in[kFactors].dtype == DType::F32);
  UNBENT_CHECK(in[kZero].dtype == in[kX].dtype && in[kWeightZeros].dtype == in[kWeights].dtype);
  Dims shape = window ? convolved_shape(in, *window, 1) : product_shape(in, in[kX].shape, in[kWeights].shape);
  const Dims columns{shape.back()};
  UNBENT_CHECK(in[kZero].shape.empty() && in[kWeightZeros].shape == columns);
  UNBENT_CHECK(in[kFactors].shape == columns || in[kFactors].shape == Dims{1});
  check_epilogue(in, shape);
  return {tensor_fact(DType::F32, std::move(shape))};
}

Values IntegerProduct::decompose(Builder& b, const Values& inputs) const {
  Value* zeros = inputs[kWeightZeros];
  if (window) zeros = reshape(b, zeros, joined(zeros->shape(), Dims(inputs[kWeights]->rank() - 1, 1)));
  Value* x = minus(b, inputs[kX], inputs[kZero], DType::I32);
  Value* weights = minus(b, inputs[kWeights], zeros, DType::I32);
  Value* sums = window ? b.add(Conv(*window, 1), {x, weights}) : matmul(b, x, weights);
  return {finish(b, apply(b, Fn::Mul, {cast(b, sums, DType::F32), inputs[kFactors]}), inputs)};
}

int IntegerProduct::input_axis(const Values& inputs, size_t input, int output_axis) const {
  return row_axis(input, kBias, output_axis, window ? 1 : inputs[kX]->rank() - 1);
}

std::string NarrowLinear::attributes() const {
  return format.attributes() + (rounds_input ? " rounds_input" : "") + epilogue_text();
}

Facts NarrowLinear::infer(Inference& in) const {
  expect_tensors(in, kScale + epilogue.operand_count());
  UNBENT_CHECK(format.axis == 0 && is_integer(in[kCodes].dtype) && size_of(in[kCodes].dtype) == 1);
  for (const Input input : {kX, kScales, kZeros}) UNBENT_CHECK(in[input].dtype == DType::F32);
  const Dims weights = format.check(in, kCodes).shape;
  UNBENT_CHECK(!rounds_input ||
               (format.packed_bits != 0 && format.block % kRun == 0 && mod(weights[0], kRun) == 0));
  Dims shape = product_shape(in, in[kX].shape, weights);
  check_epilogue(in, shape);
  return {tensor_fact(DType::F32, std::move(shape))};
}

Values NarrowLinear::decompose(Builder& b, const Values& inputs) const {
  Value* weights = format.decompose(b, {inputs[kCodes], inputs[kScales], inputs[kZeros]})[0];
  return {finish(b, matmul(b, rounds_input ? rounded_in_runs(b, inputs[kX]) : inputs[kX], weights), inputs)};
}

int NarrowLinear::input_axis(const Values& inputs, size_t input, int output_axis) const {
  return row_axis(input, kBias, output_axis, inputs[kX]->rank() - 1);
}

}  // namespace unbent::ops
