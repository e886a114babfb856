// Products, convolutions and tables with quantised weights.

#include <bit>

#include "onnx/import/operators/quantising.h"
#include "onnx/import/operators/sliding.h"
#include "ops/linear.h"

namespace unbent::onnx {
namespace {

Expr centred(const Expr& codes, const Expr& zeros) {
  const Expr one = codes.with(ops::integer(codes.builder(), DType::I32, 1));
  return dequantised(codes, one.with_rank(codes->rank()), zeros);
}

/// An input less its zero point, as int32.
Expr centred_input(const Context& c, size_t codes, size_t zero, int axis) {
  return centred(input(c, codes), zero_point(c, zero, input(c, codes), axis));
}

Expr with_bias(const Context& c, const Expr& y, size_t bias) {
  return c.has_input(bias) ? y + input(c, bias) : y;
}

void matmul_integer(Context& c) {
  c.set_output(centred_input(c, 0, 2, -2).matmul(centred_input(c, 1, 3, -1)));
}

void matmul_integer_to_float(Context& c) {
  const Expr y = dequantised_input(c, 0, 2, 4, -1).matmul(dequantised_input(c, 1, 3, 5, -1));
  c.set_output(with_bias(c, y.to(c.input(2)->dtype()), 6));
}

void dynamic_quantize_matmul(Context& c) {
  const DynamicallyQuantised x = quantised_dynamically(input(c, 0));
  const int rank = x.codes->rank();
  const Expr left = dequantised(x.codes, x.scale.with_rank(rank), x.zero.with_rank(rank));
  c.set_output(with_bias(c, left.matmul(dequantised_input(c, 1, 2, 3, -1)), 4));
}

void qlinear_matmul(Context& c) {
  const Expr y = dequantised_input(c, 0, 1, 2, -2).matmul(dequantised_input(c, 3, 4, 5, -1));
  c.set_output(quantised_output(c, y, 6, c.input(0)->dtype()));
}

/// An int32 bias, whose unit is the product of the scales at inputs 1 and 4.
Expr plus_integer_bias(const Context& c, const Expr& y, size_t bias) {
  if (!c.has_input(bias)) return y;
  return y + input(c, bias).to(DType::F32) * (input(c, 1).to(DType::F32) * input(c, 4).to(DType::F32));
}

void qgemm(Context& c) {
  const bool turned = c.flag("transB");
  const Expr left = dequantised_input(c, 0, 1, 2);
  const Expr right = dequantised_input(c, 3, 4, 5, turned ? 0 : 1);
  const Expr sums =
      (c.flag("transA") ? left.transpose({1, 0}) : left).matmul(turned ? right.transpose({1, 0}) : right);
  const Expr y = plus_integer_bias(c, sums, 6) * c.real("alpha", 1);
  c.set_output(c.has_input(7) ? quantised_output(c, y, 7, c.input(0)->dtype()) : y);
}

/// The channels of `x` come second, and those of the result last.
Expr convolved(const Context& c, const Expr& x, const Expr& weights) {
  ops::Conv conv(read_window(c, kernel_size(c, weights), spatial_sizes(x)), positive(c, "group", 1));
  return x.with(c.b.add(std::move(conv), {x.move_axis(1, -1), weights}));
}

void conv_integer(Context& c) {
  c.set_output(convolved(c, centred_input(c, 0, 2, 1), centred_input(c, 1, 3, 0)).move_axis(-1, 1));
}

void qlinear_conv(Context& c) {
  const int channels = c.flag("channels_last") ? -1 : 1;
  const Expr sums =
      convolved(c, dequantised_input(c, 0, 1, 2).move_axis(channels, 1), dequantised_input(c, 3, 4, 5));
  c.set_output(
      quantised_output(c, plus_integer_bias(c, sums, 8), 6, c.input(0)->dtype()).move_axis(-1, channels));
}

int bits_attribute(const Context& c) {
  const int64_t bits = c.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("attribute bits must be 2, 4 or 8, found {}", bits);
  return static_cast<int>(bits);
}

int64_t block_attribute(const Context& c, int64_t fallback) {
  const int64_t block = positive(c, "block_size", fallback);
  if (block >= 16 && std::has_single_bit(static_cast<uint64_t>(block))) return block;
  fail("attribute block_size must be a power of two from 16 up, found {}", block);
}

/// The first `count` zero points along the last axis, as float32. Those of uint8 are packed.
Expr unpacked_zeros(const Context& c, const Expr& zeros, int bits, const Dim& count) {
  if (zeros->dtype() != DType::U8 || bits == 8) return zeros.to(DType::F32);
  // They grow only as far as the scales reach, and the kernels need them as constants.
  Builder b = c.b;
  b.fold_everything = zeros->constant() != nullptr && zeros->constant()->is_dense();
  const int rank = zeros->rank();
  const Values operands{zeros, ops::with_rank(b, ops::scalar(b, DType::F32, 1), rank),
                        zero(b, DType::U8).with_rank(rank)};
  return zeros.with(ops::Dequantise(rank - 1, 0, bits).decompose(b, operands)[0]).slice(-1, 0, count);
}

Expr middle_code(const Context& c, int bits, int rank) {
  return Expr(c.b, ops::scalar(c.b, DType::F32, 1 << (bits - 1))).with_rank(rank);
}

void matmul_n_bits(Context& c) {
  const int bits = bits_attribute(c);
  const int64_t block = block_attribute(c, 0);
  const int64_t columns = positive(c, "N");
  const int64_t depth = positive(c, "K");
  const int64_t blocks = (depth + block - 1) / block;
  const auto by_column = [&](size_t index) {
    return input(c, index).reshape({columns, floor_div(product(c.input(index)->shape()), columns)});
  };
  if (c.input(1)->dtype() != DType::U8) fail("expected uint8 weights, found {}", c.input(1)->dtype());
  const Expr codes = input(c, 1).reshape({columns, blocks * block * bits / 8});
  const Expr scales = input(c, 2).reshape({columns, blocks}).to(DType::F32);
  const Expr zeros = c.has_input(3) ? unpacked_zeros(c, by_column(3), bits, blocks) : middle_code(c, bits, 2);
  const Expr x =
      input_of_rank_from(c, 0, 1).to(DType::F32).pad(c.input(0)->rank() - 1, 0, blocks * block - depth);

  // Level 4 is the model's consent to int8 inputs.
  const bool rounds = c.integer("accuracy_level", 0) == 4 && bits < 8 && block % ops::WeightOnly::kRun == 0;
  const Values operands{x, codes.transpose({1, 0}), scales.transpose({1, 0}), zeros.transpose({1, 0})};
  const Expr y = x.with(c.b.add(ops::Linear(ops::WeightOnly{ops::Dequantise(0, block, bits % 8), rounds}),
                                ops::with_neutral_epilogue(c.b, operands, columns)));
  c.set_output(with_bias(c, y.to(c.input(0)->dtype()), 5));
}

void gather_block_quantized(Context& c) {
  const Expr codes = input(c, 0);
  const Expr scales = input(c, 2, codes->rank());
  const int axis = ops::normal_axis(c.integer("quantize_axis", 1), codes->rank());
  const bool has_bytes = codes->dtype() == DType::U8;
  const int bits = has_bytes ? bits_attribute(c) : 8;
  if (bits != 8 && axis != codes->rank() - 1)
    fail("expected packed codes to be quantised along their last axis, found axis {}", axis);
  const int64_t block = c.integer("block_size", 1) == 0 ? 0 : block_attribute(c, 128);
  const Expr zeros = c.has_input(3) ? unpacked_zeros(c, input(c, 3, codes->rank()), bits, scales->dim(-1))
                     : has_bytes    ? middle_code(c, bits, codes->rank())
                                    : zero(c.b, DType::F32).with_rank(codes->rank());
  const Expr table = dequantised(codes, scales.to(DType::F32), zeros, ops::Dequantise(axis, block, bits % 8));
  c.set_output(table.gather(c.input(1), ops::normal_axis(c.integer("gather_axis", 0), codes->rank()))
                   .to(scales->dtype()));
}

constexpr Operator kTable[] = {
    {"ConvInteger", conv_integer, {4, "auto_pad dilations group kernel_shape pads strides"}},
    {"MatMulInteger", matmul_integer, {4}},
    {"QLinearConv", qlinear_conv, {9, "auto_pad dilations group kernel_shape pads strides"}},
    {"QLinearMatMul", qlinear_matmul, {8}},
    {"DynamicQuantizeMatMul", dynamic_quantize_matmul, {5}, 1, kMicrosoft},
    {"GatherBlockQuantized",
     gather_block_quantized,
     {4, "bits block_size gather_axis quantize_axis"},
     1,
     kMicrosoft},
    {"MatMulIntegerToFloat", matmul_integer_to_float, {7}, 1, kMicrosoft},
    {"MatMulNBits",
     matmul_n_bits,
     {.inputs = 6, .attributes = "K N accuracy_level bits block_size", .skipped_input = 4},
     1,
     kMicrosoft},
    {"QGemm", qgemm, {9, "alpha transA transB"}, 1, kMicrosoft},
    {"QLinearConv",
     qlinear_conv,
     {9, "auto_pad channels_last dilations group kernel_shape pads strides"},
     1,
     kMicrosoft},
};

}  // namespace

Operators quantised_product_operators() { return kTable; }

}  // namespace unbent::onnx
