#include "backends/cpu/epilogue.h"

#include <algorithm>

#include "kernels/cpu/map/program.h"
#include "ops/map.h"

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

/// If the formula makes halves, bytes or int32 of one float32 input, in a single loop.
std::optional<kernels::MapStep> conversion_step(const Formula& formula) {
  const DType to = formula.back().dtype;
  if (to != DType::F16 && to != DType::U8 && to != DType::I8 && to != DType::I32) return std::nullopt;
  const auto program = kernels::MapProgram::compile(formula, std::array{DType::F32});
  if (!program || program->steps.size() != 1) return std::nullopt;
  const kernels::MapStep& step = program->steps[0];
  return step.fn == Fn::Cast && step.args[0] == 0 ? std::optional(step) : std::nullopt;
}

struct Rescaling {
  float factor = 1;
  float shift = -0.0F;
};

/// If the formula is x * factor + shift in float32, or one of those steps.
std::optional<Rescaling> rescaling_of(const Formula& formula) {
  Rescaling found;
  const Step* step = &formula.back();
  for (const auto& [fn, number] : {std::pair(Fn::Add, &found.shift), std::pair(Fn::Mul, &found.factor)}) {
    if (step->fn != fn || step->dtype != DType::F32) continue;
    const int side = formula[step->args[0]].fn == Fn::Literal ? 0 : 1;
    if (formula[step->args[side]].fn != Fn::Literal) return std::nullopt;
    *number = static_cast<float>(formula[step->args[side]].real);
    step = &formula[step->args[1 - side]];
  }
  return step->fn == Fn::Input && step->dtype == DType::F32 ? std::optional(found) : std::nullopt;
}

Values fuse_conversion(Builder& b, const Node& node) {
  const auto* map = node.as<ops::Map>();
  if (map == nullptr || node.inputs.size() != 1 || passes::sole_user(node.inputs[0]) != &node) return {};
  const Node* producer = node.inputs[0]->producer;
  const ops::FusedProduct* product = producer != nullptr ? ops::as_product(*producer->op) : nullptr;
  if (product == nullptr || product->epilogue.conversion) return {};
  if (!conversion_step(map->formula) && !rescaling_of(map->formula)) return {};
  const std::shared_ptr<ops::FusedProduct> fused = product->clone();
  fused->epilogue.conversion = map->formula;
  return b.add_all(fused, producer->inputs);
}

}  // namespace

void fuse_conversions(passes::Rewriter& rewriter) { rewriter.apply({{"fuse conversion", fuse_conversion}}); }

LoweredEpilogue::LoweredEpilogue(const ops::Epilogue& epilogue, const Node& node,
                                 std::vector<KernelInput>& inputs)
    : epilogue_(epilogue), activation_(activation_of(epilogue)) {
  const auto operands = std::span(node.inputs).last(epilogue.operand_count());
  if (epilogue.conversion) conversion_ = conversion_step(*epilogue.conversion);
  if (epilogue.conversion && !conversion_) {
    const std::optional<Rescaling> rescaling = rescaling_of(*epilogue.conversion);
    UNBENT_CHECK(rescaling.has_value());
    factor_ = rescaling->factor;
    shift_ = rescaling->shift;
  }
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
  const View& out = call.output();
  return {bias_.empty() ? nullptr : bias_.data(),
          activation_,
          gate,
          residual,
          epilogue_.clamp.low,
          epilogue_.clamp.high,
          conversion_ ? kernels::Output(out.data, out.row_stride(), *conversion_)
                      : kernels::OutputRows{out.as<float>(), out.row_stride()},
          factor_,
          shift_};
}

}  // namespace unbent::cpu
