#include "ops/dequantise.h"

#include "ir/storable.h"
#include "ops/build.h"
#include "ops/inference.h"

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

}  // namespace

Value* centred(Builder& b, Value* codes, Value* zeros, DType dtype) {
  return apply(b, Fn::Sub, {cast(b, codes, dtype), cast(b, zeros, dtype)});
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
      apply(b, Fn::Mul, {centred(b, codes, parameter(inputs[2]), inputs[1]->dtype()), parameter(inputs[1])})};
}

const Storable kStorable{Dequantise()};

}  // namespace unbent::ops
