#include "backends/cuda/fused.h"

#include <algorithm>
#include <cmath>

#include "base/platform/mapped_file.h"
#include "ops/strided.h"

namespace unbent::cuda {
namespace {

float largest_in(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  float largest = 0;
  for (const float element : std::span(dense.data<float>(), dense.count()))
    largest = std::isnan(element) ? INFINITY : std::max(largest, std::abs(element));
  return largest;
}

}  // namespace

bool suits_half(const Node& node) {
  constexpr float kLargestHalf = 65504;
  // Below this, float16's subnormals would round the typical weight more coarsely than its 11 bits do.
  constexpr float kSmallestPeak = 1e-3F;
  const auto* op = ops::as_product(*node.op);
  if (op == nullptr) return true;
  const size_t scale = node.inputs.size() - op->epilogue.operand_count();
  const auto largest_of = [&](size_t input) { return largest_in(*node.inputs[input]->constant()); };
  for (size_t part = 1; part < scale; ++part) {
    const float peak = largest_of(part) * largest_of(scale);
    if (!(peak >= kSmallestPeak && peak <= kLargestHalf)) return false;
  }
  return largest_of(scale + 1) <= kLargestHalf;
}

std::shared_ptr<const FusedWeights> upload_weights(const Node& node, const ops::Epilogue& epilogue,
                                                   Lowering& with, std::string recipe,
                                                   FunctionRef<Tensor(const float* scale)> arrange) {
  const auto constants = std::span(node.inputs).subspan(1, node.inputs.size() - epilogue.operand_count() + 1);
  recipe += with.rounding == Rounding::Half ? " half" : "";
  for (const Value* constant : constants) recipe += WeightCache::fingerprint(*constant->constant());
  return with.weights.get(Tensor(), recipe, [&](const Tensor& /*none*/) {
    const Tensor scale = constants[constants.size() - 2]->constant()->dense();
    const Tensor weights = arrange(scale.data<float>()).dense();
    const Tensor bias = constants.back()->constant()->dense();
    for (const Value* constant : constants) release_pages(*constant->constant());
    const bool in_half = with.rounding == Rounding::Half;
    FusedWeights made{with.gpu.upload(in_half ? ops::converted(weights, DType::F16) : weights)};
    if (largest_in(bias) != 0) made.bias = with.gpu.upload(bias);
    if (largest_in(bias) != 0 && in_half) made.half_bias = with.gpu.upload(ops::converted(bias, DType::F16));
    return made;
  });
}

void LoweredEpilogue::add_operands(const Node& node, std::vector<KernelInput>& inputs) const {
  for (Value* operand : std::span(node.inputs).last(stated.operand_count() - 2))
    inputs.push_back({operand, Layout::Dense});
}

Epilogue LoweredEpilogue::bind(const Call& call, const Tensor& bias) const {
  static_assert(Epilogue::kTanh == static_cast<int>(ops::Activation::Tanh));
  const size_t last = call.input_count() - 1;
  return {.bias = bias.data<float>(),
          .gate = stated.has_gate ? call.input(stated.has_residual ? last - 1 : last).as<float>() : nullptr,
          .residual = stated.has_residual ? call.input(last).as<float>() : nullptr,
          .activation = static_cast<i32>(stated.activation),
          .bounds = {stated.bounds.low, stated.bounds.high},
          .slope = stated.slope,
          .clamp = {stated.clamp.low, stated.clamp.high}};
}

void LoweredEpilogue::finish(const Call& call, const View& sums, const Tensor& bias) const {
  const View& out = call.output();
  if (sums.data == out.data && stated == ops::Epilogue() && bias.count() == 0) return;
  stream_of(call).launch(Builtin::Finish, for_threads(ceil_div(out.count(), 4)),
                         Finish{floats_of(sums), floats_of(out), out.count(), out.dim(-1), bind(call, bias)});
}

}  // namespace unbent::cuda
