#include "api/builder/calls.h"

#include <algorithm>

#include "base/check.h"

namespace unbent::build {
namespace {

bool is_tensor(const Operand& operand) {
  return std::holds_alternative<Value>(operand.held) || std::holds_alternative<Tensor>(operand.held);
}

}  // namespace

Network network_of(const Operands& operands) {
  for (const Operand& operand : operands) {
    if (const auto* value = std::get_if<Value>(&operand.held)) return value->network();
  }
  fail("expected a value of a network among the operands, found only constants; pass one through constant()");
}

std::optional<DType> dtype_among(const Operands& operands) {
  for (const Operand& operand : operands) {
    if (const auto* tensor = std::get_if<Tensor>(&operand.held)) return tensor->dtype();
    const auto* value = std::get_if<Value>(&operand.held);
    if (value != nullptr && value->dtype()) return value->dtype();
  }
  return std::nullopt;
}

Operands matched(const Network& network, Operands operands) {
  const std::optional<DType> dtype = dtype_among(operands);
  const auto model = std::ranges::find_if(operands, is_tensor);
  const bool has_real = std::ranges::any_of(
      operands, [](const Operand& each) { return std::holds_alternative<double>(each.held); });
  for (Operand& operand : operands) {
    if (operand.is_absent()) fail("expected a tensor or a number, found nothing");
    if (is_tensor(operand)) continue;
    if (dtype || model == operands.end()) {
      operand = network.constant(operand, !dtype && has_real ? DType::F32 : dtype);
    } else {
      const bool is_real = std::holds_alternative<double>(operand.held);
      operand =
          network.op("CastLike", {network.constant(operand, is_real ? DType::F64 : DType::I64), *model});
    }
  }
  return operands;
}

Value call(std::string_view type, const Operands& inputs, const Attributes& attributes) {
  return network_of(inputs).op(type, inputs, attributes).known_as(dtype_among({inputs.front()}));
}

Tensor integers(const std::vector<int64_t>& elements) { return Tensor::of({std::ssize(elements)}, elements); }

}  // namespace unbent::build
