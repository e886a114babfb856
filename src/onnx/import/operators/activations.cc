#include "onnx/import/operators/activations.h"

#include <cmath>

#include "onnx/import/operators/reading.h"

namespace unbent::onnx {
namespace {

/// exp(x) - 1 for x below zero, without cancelling near it.
Expr negative_expm1(const Expr& x) {
  const Expr t = (x * 0.5).apply(Fn::Tanh);
  // Spelled so, the divisor is seen to be no jump.
  return (t + t) / (t.apply(Fn::Abs) + 1);
}

Expr celu(const Expr& x, double alpha) {
  const Expr ratio = x / alpha;
  const Expr expm1 = alpha < 0 ? -negative_expm1(-ratio) * ratio.apply(Fn::Exp) : negative_expm1(ratio);
  return where(x < 0, expm1 * alpha, x);
}

Expr swish(const Expr& x, double alpha) {
  return alpha == 1 ? x.apply(Fn::Silu) : x * (x * alpha).apply(Fn::Sigmoid);
}

Expr gelu(const Context& c, const Expr& x) {
  return x.apply(choice(c, "approximate", {"none", "tanh"}) == "tanh" ? Fn::GeluTanh : Fn::Gelu);
}

struct Activation {
  std::string_view name;
  Expr (*function)(const Expr& x, double alpha, double beta);
  float alpha = 0;
  float beta = 0;
  std::string_view alpha_name = "alpha";
  std::string_view beta_name = "beta";
};

constexpr Activation kActivations[] = {
    {"Affine", [](const Expr& x, double a, double b) { return x * a + b; }, 1, 0},
    {"Celu", [](const Expr& x, double a, double) { return celu(x, a); }, 1},
    {"Clip", [](const Expr& x, double a, double b) { return clamp(x, a, b); }, -HUGE_VALF, HUGE_VALF},
    {"Elu", [](const Expr& x, double a, double) { return where(x < 0, negative_expm1(x) * a, x); }, 1},
    {"HardSigmoid", [](const Expr& x, double a, double b) { return clamp(x * a + b, 0, 1); }, 0.2F, 0.5F},
    {"HardSwish", [](const Expr& x, double, double) { return x.apply(Fn::HardSwish); }},
    {"LeakyRelu", [](const Expr& x, double a, double) { return where(x < 0, x * a, x); }, 0.01F},
    {"Mish", [](const Expr& x, double, double) { return x * x.apply(Fn::Softplus).apply(Fn::Tanh); }},
    {"ParametricSoftplus", [](const Expr& x, double a, double b) { return (x * b).apply(Fn::Softplus) * a; },
     1, 1},
    {"QuickGelu", [](const Expr& x, double a, double) { return swish(x, a); }, 1.702F},
    {"Relu", [](const Expr& x, double, double) { return maximum(x, 0); }},
    {"ScaledTanh", [](const Expr& x, double a, double b) { return (x * b).apply(Fn::Tanh) * a; }, 1, 1},
    {"Selu", [](const Expr& x, double a, double b) { return where(x < 0, negative_expm1(x) * a, x) * b; },
     1.67326319F, 1.05070102F, "alpha", "gamma"},
    {"Shrink", [](const Expr& x, double a, double b) { return where(x < -a, x + b, where(x > a, x - b, 0)); },
     0.5F, 0, "lambd", "bias"},
    {"Sigmoid", [](const Expr& x, double, double) { return x.apply(Fn::Sigmoid); }},
    {"Softplus", [](const Expr& x, double, double) { return x.apply(Fn::Softplus); }},
    {"Softsign", [](const Expr& x, double, double) { return x / (x.apply(Fn::Abs) + 1); }},
    {"Swish", [](const Expr& x, double a, double) { return swish(x, a); }, 1},
    {"Tanh", [](const Expr& x, double, double) { return x.apply(Fn::Tanh); }},
    {"ThresholdedRelu", [](const Expr& x, double a, double) { return where(x > a, x, 0); }, 1},
};

const Activation& find_activation(std::string_view name) {
  for (const Activation& activation : kActivations) {
    if (activation.name == name) return activation;
  }
  fail("'{}' is not a known activation", name);
}

void activate(Context& c) {
  c.set_output(named_activation(c.op_type(), input(c, 0).floated(), c, "").to(c.input(0)->dtype()));
}

void relu(Context& c) { c.set_output(maximum(input(c, 0), 0)); }

void parametric_relu(Context& c) {
  const Expr x = input(c, 0);
  const Expr slope = input(c, 1);
  const bool per_channel = c.opset() < 7 && slope->rank() == 1 && x->rank() > 1;
  c.set_output(where(x < 0, x * (per_channel ? slope.placed(1, x->rank()) : slope), x));
}

void plain_gelu(Context& c) { c.set_output(gelu(c, input(c, 0))); }

template <Fn kFn>
void biased_gelu(Context& c) {
  c.set_output((c.has_input(1) ? input(c, 0) + input(c, 1) : input(c, 0)).apply(kFn));
}

void gated_gelu(Context& c) {
  c.set_output((gelu(c, input(c, 0).widened()) * input(c, 1).widened()).to(c.input(0)->dtype()));
}

void gated_swish(Context& c) {
  c.set_output(
      (swish(input(c, 0).widened(), c.real("alpha", 1)) * input(c, 1).widened()).to(c.input(0)->dtype()));
}

constexpr Operator kTable[] = {
    {"Affine", activate, {1, "alpha beta"}},
    {"Celu", activate, {1, "alpha"}},
    {"Elu", activate, {1, "alpha"}},
    {"GeGLU", gated_gelu, {2, "approximate"}},
    {"Gelu", plain_gelu, {1, "approximate"}},
    {"HardSigmoid", activate, {1, "alpha beta"}},
    {"HardSwish", activate},
    {"LeakyRelu", activate, {1, "alpha"}},
    {"Mish", activate},
    {"PRelu", parametric_relu, {2}},
    {"ParametricSoftplus", activate, {1, "alpha beta"}},
    {"Relu", relu},
    {"ScaledTanh", activate, {1, "alpha beta"}},
    {"Selu", activate, {1, "alpha gamma"}},
    {"Shrink", activate, {1, "bias lambd"}},
    {"Softsign", activate},
    {"SwiGLU", gated_swish, {2, "alpha"}},
    {"Swish", activate, {1, "alpha"}},
    {"ThresholdedRelu", activate, {1, "alpha"}},
    {"BiasGelu", biased_gelu<Fn::Gelu>, {2}, 1, kMicrosoft},
    {"FastGelu", biased_gelu<Fn::GeluTanh>, {2}, 1, kMicrosoft},
    {"Gelu", plain_gelu, {1}, 1, kMicrosoft},
    {"QuickGelu", activate, {1, "alpha"}, 1, kMicrosoft},
};

}  // namespace

Expr named_activation(std::string_view name, const Expr& x, std::span<const float> parameters) {
  const Activation& f = find_activation(name);
  return f.function(x, parameters.empty() ? f.alpha : parameters[0],
                    parameters.size() < 2 ? f.beta : parameters[1]);
}

Expr named_activation(std::string_view name, const Expr& x, const Context& c, std::string_view prefix) {
  const Activation& f = find_activation(name);
  return f.function(x, c.real(std::string(prefix).append(f.alpha_name), f.alpha),
                    c.real(std::string(prefix).append(f.beta_name), f.beta));
}

Operators activation_operators() { return kTable; }

}  // namespace unbent::onnx
