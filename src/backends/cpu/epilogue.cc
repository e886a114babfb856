#include "backends/cpu/epilogue.h"

#include <algorithm>

namespace unbent::cpu {
namespace {

kernels::Activation activation_of(const ops::Epilogue& epilogue) {
  using Kind = kernels::Activation::Kind;
  switch (epilogue.activation) {
    case ops::Activation::Clamp:
      return {Kind::Clamp, epilogue.bounds.low, epilogue.bounds.high};
    case ops::Activation::Leaky:
      return {Kind::LeakyRelu, epilogue.slope};
    case ops::Activation::Gelu:
      return {Kind::Gelu};
    case ops::Activation::GeluTanh:
      return {Kind::GeluTanh};
    case ops::Activation::Silu:
      return {Kind::Silu};
    case ops::Activation::HardSwish:
      return kernels::Activation::hard_swish();
    case ops::Activation::Sigmoid:
      return {Kind::Sigmoid};
    case ops::Activation::Tanh:
      return {Kind::Tanh};
    default:
      return {};
  }
}

/// Empty if every element is `neutral`.
std::vector<float> elements_unless(float neutral, const Value* value) {
  UNBENT_CHECK(value->constant() != nullptr);
  const Tensor dense = value->constant()->dense();
  std::vector<float> elements(dense.data<float>(), dense.data<float>() + dense.count());
  return std::ranges::count(elements, neutral) == dense.count() ? std::vector<float>() : elements;
}

}  // namespace

LoweredEpilogue::LoweredEpilogue(const ops::Epilogue& epilogue, const Node& node,
                                 std::vector<KernelInput>& inputs)
    : epilogue_(epilogue), activation_(activation_of(epilogue)) {
  const auto operands = std::span(node.inputs).last(epilogue.operand_count());
  scales_ = elements_unless(1, operands[0]);
  bias_ = elements_unless(0, operands[1]);
  for (Value* operand : operands.subspan(2)) inputs.push_back({operand, Layout::Rows});
}

std::string LoweredEpilogue::recipe() const {
  const Digest digest = digest_of(scales_.data(), scales_.size() * sizeof(float));
  return fmt::format("scaled {:x}.{:x}", digest.low, digest.high);
}

kernels::Epilogue LoweredEpilogue::bind(const Call& call) const {
  size_t last = call.input_count();
  const kernels::Rows residual = epilogue_.has_residual ? rows_of(call.input(--last)) : kernels::Rows();
  const kernels::Rows gate = epilogue_.has_gate ? rows_of(call.input(--last)) : kernels::Rows();
  return {bias_.empty() ? nullptr : bias_.data(),
          activation_,
          gate,
          residual,
          epilogue_.clamp.low,
          epilogue_.clamp.high,
          kernels::OutputRows{call.output().as<float>(), call.output().row_stride()}};
}

}  // namespace unbent::cpu
