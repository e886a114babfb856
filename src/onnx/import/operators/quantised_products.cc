// Products and convolutions of bytes.

#include "onnx/import/operators/quantising.h"
#include "onnx/import/operators/sliding.h"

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

/// The inputs that hold codes, their scale and their zero point.
struct QuantisedInput {
  size_t codes;
  size_t scale;
  size_t zero;
  int axis;
};

/// These operators sum in int32 at any depth, which the passes could not tell from a product of floats.
Expr scaled_product(const Context& c, QuantisedInput a, QuantisedInput b) {
  const auto is_single = [&](size_t index) { return product(c.input(index)->shape()) == 1; };
  if (c.input(b.codes)->constant() != nullptr || !is_single(a.scale) || !is_single(b.scale))
    return dequantised_input(c, a.codes, a.scale, a.zero, a.axis)
        .matmul(dequantised_input(c, b.codes, b.scale, b.zero, b.axis));
  const Expr sums =
      centred_input(c, a.codes, a.zero, a.axis).matmul(centred_input(c, b.codes, b.zero, b.axis));
  return sums.to(DType::F32) *
         (scalar_input(c, a.scale).to(DType::F32) * scalar_input(c, b.scale).to(DType::F32));
}

void matmul_integer_to_float(Context& c) {
  const Expr y = scaled_product(c, {0, 2, 4, -1}, {1, 3, 5, -1});
  c.set_output(with_bias(c, y.to(c.input(2)->dtype()), 6));
}

void dynamic_quantize_matmul(Context& c) {
  const Expr left = rounded_dynamically(input(c, 0));
  c.set_output(with_bias(c, left.matmul(dequantised_input(c, 1, 2, 3, -1)), 4));
}

void qlinear_matmul(Context& c) {
  const Expr y = scaled_product(c, {0, 1, 2, -2}, {3, 4, 5, -1});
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

constexpr Operator kTable[] = {
    {"ConvInteger", conv_integer, {4, "auto_pad dilations group kernel_shape pads strides"}},
    {"MatMulInteger", matmul_integer, {4}},
    {"QLinearConv", qlinear_conv, {9, "auto_pad dilations group kernel_shape pads strides"}},
    {"QLinearMatMul", qlinear_matmul, {8}},
    {"DynamicQuantizeMatMul", dynamic_quantize_matmul, {5}, 1, kMicrosoft},
    {"MatMulIntegerToFloat", matmul_integer_to_float, {7}, 1, kMicrosoft},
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
