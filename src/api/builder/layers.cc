// Layers and control flow.

#include "api/builder/calls.h"
#include "base/check.h"

namespace unbent::build {
namespace {

/// ONNX's norms need a weight.
Operand weight_or_one(const Operand& x, const Operand& weight) {
  return weight.is_absent() ? unsqueeze(matched(network_of({x}), {x, 1})[1], 0) : weight;
}

/// The outputs of a Loop or an If whose graph ends with `count` results.
Values control(const Network& network, std::string_view type, const Operands& inputs,
               const Attributes& graphs, size_t count) {
  Values outputs = network.op(type, inputs, graphs, static_cast<int>(count));
  const std::span dtypes = std::span(std::get<Subgraph>(graphs[0].second).dtypes).last(count);
  for (size_t i = 0; i < count; ++i) outputs[i] = outputs[i].known_as(dtypes[i]);
  return outputs;
}

/// Numbers take the dtypes in `like`, where those are known.
Values values_of(const Network& network, const Operands& operands, const Values& like = {}) {
  Values values;
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto* value = std::get_if<Value>(&operands[i].held);
    values.push_back(value != nullptr
                         ? *value
                         : network.constant(operands[i], like.empty() ? std::nullopt : like[i].dtype()));
  }
  return values;
}

}  // namespace

Value softmax(const Operand& x, int64_t axis) { return call("Softmax", {x}, {{"axis", axis}}); }
Value log_softmax(const Operand& x, int64_t axis) { return call("LogSoftmax", {x}, {{"axis", axis}}); }
Value matmul(const Operand& a, const Operand& b) { return call("MatMul", {a, b}); }

Value linear(const Operand& x, const Operand& weight, const Operand& bias) {
  const Value product =
      matmul(x, network_of({x, weight, bias}).op("Transpose", {weight}, {{"perm", Axes{1, 0}}}));
  return bias.is_absent() ? product : product + bias;
}

Value conv(const Operand& x, const Operand& weight, const Operand& bias, const Shape& stride,
           const Shape& padding, const Shape& dilation, int64_t groups) {
  Shape pads = padding;
  pads.insert(pads.end(), padding.begin(), padding.end());
  Attributes attributes{{"group", groups}};
  if (!stride.empty()) attributes.emplace_back("strides", stride);
  if (!pads.empty()) attributes.emplace_back("pads", pads);
  if (!dilation.empty()) attributes.emplace_back("dilations", dilation);
  return call("Conv", {x, weight, bias}, attributes);
}

Value layer_norm(const Operand& x, const Operand& weight, const Operand& bias, double eps, int64_t axis) {
  return call("LayerNormalization", {x, weight_or_one(x, weight), bias}, {{"epsilon", eps}, {"axis", axis}});
}

Value rms_norm(const Operand& x, const Operand& weight, double eps, int64_t axis) {
  return call("RMSNormalization", {x, weight_or_one(x, weight)}, {{"epsilon", eps}, {"axis", axis}});
}

Value scaled_dot_product_attention(const Operand& query, const Operand& key, const Operand& value,
                                   const Operand& attn_mask, bool is_causal, std::optional<double> scale) {
  Attributes attributes{{"is_causal", is_causal ? 1 : 0}};
  if (scale) attributes.emplace_back("scale", *scale);
  if (attn_mask.is_absent()) return call("Attention", {query, key, value}, attributes);
  // ONNX pads a mask that is shorter than the keys, where PyTorch broadcasts it.
  const Network network = network_of({query, key, value, attn_mask});
  const Value keys = network.op("Shape", {key}, {{"start", -2}, {"end", -1}});
  return call("Attention", {query, key, value, network.op("Expand", {attn_mask, cat({integers({1}), keys})})},
              attributes);
}

Values loop(const Operand& count, const Operands& states, const LoopBody& body,
            const LoopCondition& condition) {
  if (count.is_absent() && !condition) fail("expected a count or a condition to end the loop, found neither");
  Operands inputs = states;
  inputs.push_back(count);
  const Network network = network_of(inputs);
  const Values initial = values_of(network, states);
  const auto goes_on = [&](const Values& values) { return condition ? condition(values) : true; };
  inputs = {count, goes_on(initial)};
  inputs.insert(inputs.end(), initial.begin(), initial.end());

  const std::vector<ValueInfo::Dimension> scalar;
  std::vector<ValueInfo> declared{{.dtype = DType::I64, .shape = scalar},
                                  {.dtype = DType::Bool, .shape = scalar}};
  for (const Value& state : initial) declared.push_back({.dtype = state.dtype()});
  const Subgraph graph = network.subgraph(declared, [&](const Values& parameters) {
    const Operands given = body(parameters[0], {parameters.begin() + 2, parameters.end()});
    if (given.size() != states.size())
      fail("expected {} states from the body of the loop, found {}", states.size(), given.size());
    const Values next = values_of(network, given, initial);
    Operands results{goes_on(next)};
    results.insert(results.end(), next.begin(), next.end());
    return results;
  });
  return control(network, "Loop", inputs, {{"body", graph}}, states.size());
}

Values cond(const Operand& condition, const Branch& if_true, const Branch& if_false) {
  const Network network = network_of({condition});
  const Subgraph first = network.subgraph({}, [&](const Values& /*none*/) { return if_true(); });
  const Subgraph second = network.subgraph({}, [&](const Values& /*none*/) { return if_false(); });
  if (first.dtypes.size() != second.dtypes.size()) {
    fail("expected as many results from each branch, found {} and {}", first.dtypes.size(),
         second.dtypes.size());
  }
  return control(network, "If", {condition}, {{"then_branch", first}, {"else_branch", second}},
                 first.dtypes.size());
}

}  // namespace unbent::build
