// To and from quantised tensors, and operators that are a float one between the two.

#include "onnx/import/operators/activations.h"
#include "onnx/import/operators/quantising.h"
#include "onnx/import/operators/sliding.h"
#include "ops/byte_scale.h"
#include "ops/norms.h"

namespace unbent::onnx {
namespace {

/// The attributes "axis" and "block_size", for the tensor and the scale that are the first two inputs.
ops::Dequantise layout_of(const Context& c) {
  if (product(c.input(1)->shape()) == 1) return ops::Dequantise();
  const int64_t block = c.integer("block_size", 0) == 0 ? 0 : positive(c, "block_size");
  return ops::Dequantise(axis_of(c, c.input(0)->rank(), 1), block);
}

void dequantize_linear(Context& c) {
  const Expr x = input(c, 0);
  const Expr scale = input(c, 1);
  const ops::Dequantise layout = layout_of(c);
  const Expr y = dequantised(x, parameter_for(x, scale.to(DType::F32), layout.axis),
                             zero_point(c, 2, x, layout.axis), layout);
  c.set_output(y.to(c.integer("output_dtype", 0) != 0 ? c.dtype("output_dtype") : scale->dtype()));
}

void quantize_linear(Context& c) {
  const DType stated = c.integer("output_dtype", 0) != 0 ? c.dtype("output_dtype") : DType::U8;
  const DType precision = c.integer("precision", 0) != 0 ? c.dtype("precision") : c.input(1)->dtype();
  const Expr x = input(c, 0).to(is_float(precision) && size_of(precision) > 1 ? precision : DType::F32);
  const ops::Dequantise layout = layout_of(c);
  const auto for_each_element = [&](const Expr& given) {
    const Expr parameter = parameter_for(x, given, layout.axis);
    if (layout.block == 0 || parameter->dim(layout.axis) == 1) return parameter;
    return parameter.gather(counting(c.b, x->dim(layout.axis)) / layout.block, layout.axis);
  };
  c.set_output(quantised(x, for_each_element(input(c, 1).to(x->dtype())),
                         for_each_element(c.has_input(2) ? input(c, 2) : zero(c.b, stated)),
                         c.flag("saturate", true)));
}

void dynamic_quantize_linear(Context& c) {
  const ops::DynamicallyQuantised y = quantised_dynamically(input(c, 0).widened());
  c.set_outputs({y.codes, y.scale, y.zero});
}

/// The input at `first`, whose scale and zero point follow it.
Expr operand(const Context& c, size_t first) { return dequantised_input(c, first, first + 1, first + 2); }

void set_quantised(Context& c, const Expr& y, size_t scale) {
  c.set_output(quantised_output(c, y, scale, c.input(0)->dtype()));
}

void add(Context& c) { set_quantised(c, operand(c, 0) + operand(c, 3), 6); }
void mul(Context& c) { set_quantised(c, operand(c, 0) * operand(c, 3), 6); }
void sigmoid(Context& c) { set_quantised(c, operand(c, 0).apply(Fn::Sigmoid), 3); }

void leaky_relu(Context& c) {
  set_quantised(c, named_activation("LeakyRelu", operand(c, 0), std::vector{c.real("alpha", 0.01F)}), 3);
}

void choose(Context& c) {
  c.set_output(quantised_output(c, where(input(c, 0), operand(c, 1), operand(c, 4)), 7, c.input(1)->dtype()));
}

void concat(Context& c) {
  Values parts;
  for (size_t first = 2; first < c.input_count(); first += 3) parts.push_back(operand(c, first));
  const int axis = axis_of(c, c.input(2)->rank(), 0);
  c.set_output(quantised_output(c, Expr(c.b, ops::concat(c.b, parts, axis)), 0, c.input(2)->dtype()));
}

void softmax(Context& c) {
  const Expr x = operand(c, 0);
  const int axis = axis_of(c, x->rank(), -1);
  const bool flattens = c.integer("opset") < 13;
  const Expr rows =
      flattens ? x.reshape(joined(dims_between(x, 0, axis), {product(dims_between(x, axis, x->rank()))})) : x;
  set_quantised(c, x.with(c.b.add(ops::Softmax(axis), {rows})).reshape(x->shape()), 3);
}

/// Pools an image whose channels come second, or else last.
void pool_with(Context& c, const Expr& x, FunctionRef<Expr(const Expr&)> pool) {
  set_quantised(c, c.flag("channels_last") ? pool(x.move_axis(-1, 1)).move_axis(1, -1) : pool(x), 3);
}

void global_average_pool(Context& c) {
  // The codes are summed as they are, which is exact.
  pool_with(c, input(c, 0).to(DType::F32), [&](const Expr& codes) {
    const Expr zero_code = c.has_input(2) ? scalar_input(c, 2).to(DType::F32) : zero(c.b, DType::F32);
    return (codes.mean(axes_between(2, codes->rank())) - zero_code) * scalar_input(c, 1).to(DType::F32);
  });
}

void average_pool(Context& c) {
  pool_with(c, operand(c, 0), [&](const Expr& x) { return average_pooled(c, x); });
}

constexpr Operator kTable[] = {
    {"DequantizeLinear", dequantize_linear, {3, "axis block_size output_dtype"}},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"QuantizeLinear", quantize_linear, {3, "axis block_size output_dtype precision saturate"}},
    {"DequantizeLinear", dequantize_linear, {3, "axis block_size output_dtype"}, 1, kMicrosoft},
    {"QLinearAdd", add, {8}, 1, kMicrosoft},
    {"QLinearAveragePool",
     average_pool,
     {5, "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
     1,
     kMicrosoft},
    {"QLinearConcat", concat, {kAnyNumber, "axis"}, 1, kMicrosoft},
    {"QLinearGlobalAveragePool", global_average_pool, {5, "channels_last"}, 1, kMicrosoft},
    {"QLinearLeakyRelu", leaky_relu, {5, "alpha"}, 1, kMicrosoft},
    {"QLinearMul", mul, {8}, 1, kMicrosoft},
    {"QLinearSigmoid", sigmoid, {5}, 1, kMicrosoft},
    {"QLinearSoftmax", softmax, {5, "axis opset"}, 1, kMicrosoft},
    {"QLinearWhere", choose, {9}, 1, kMicrosoft},
    {"QuantizeLinear",
     quantize_linear,
     {3, "axis block_size output_dtype precision saturate"},
     1,
     kMicrosoft},
};

}  // namespace

Operators quantisation_operators() { return kTable; }

}  // namespace unbent::onnx
