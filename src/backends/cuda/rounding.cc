#include "backends/cuda/rounding.h"

#include <algorithm>

#include "backends/cuda/weights.h"
#include "ops/attention.h"
#include "ops/matmul.h"
#include "passes/shortcuts.h"
#include "passes/trained_weights.h"

namespace unbent::cuda {
namespace {

/// The model then states its operands and its result as float16 too.
bool has_half_weights(const Node& node) {
  return ops::format_of<ops::HalfWeights>(*node.op) != nullptr && node.inputs[1]->dtype() == DType::F16;
}

bool comes_from_half_product(const Value* value) {
  const Node* maker = value->producer;
  if (maker == nullptr) return false;
  const bool passes_on = maker->op->is_view() || maker->as<ops::Rotary>() != nullptr;
  return passes_on ? comes_from_half_product(maker->inputs[0]) : has_half_weights(*maker);
}

bool looks_trained(const Node& node) {
  if (ops::format_of<ops::WeightOnly>(*node.op) == nullptr) return passes::may_take_shortcuts(node);
  const Codes codes(node);
  const auto columns = passes::untrained_columns(
      *node.inputs[ops::WeightOnly::kScales]->constant(), codes.depth, codes.columns,
      [&](int64_t row, int64_t column) { return codes.code(row, column) == codes.block(row, column).zero; });
  return columns && columns->empty();
}

/// False for a product whose constants lie outside float16's range. Its input is then likely to as well.
bool suits_half(const Node& node) {
  constexpr float kLargestHalf = 65504;
  // Below this, float16's subnormals would round the typical weight more coarsely than its 11 bits do.
  constexpr float kSmallestPeak = 1e-3F;
  const ops::FusedProduct& op = *ops::as_product(*node.op);
  const size_t scale = node.inputs.size() - op.epilogue.operand_count();
  const auto largest_of = [&](size_t input) { return largest_in(*node.inputs[input]->constant()); };
  const auto suits = [&](float weight) {
    const float peak = weight * largest_of(scale);
    return peak >= kSmallestPeak && peak <= kLargestHalf;
  };
  if (!(largest_of(scale + 1) <= kLargestHalf)) return false;
  if (ops::format_of<ops::WeightOnly>(op) != nullptr) return suits(Codes(node).largest());
  return std::ranges::all_of(op.weights(node.inputs),
                             [&](const Value* part) { return suits(largest_in(*part->constant())); });
}

}  // namespace

Rounding Roundings::of_product(const Node& node) const {
  if (ops::as_product(*node.op)->reaches_jump || ops::format_of<ops::IntegerWeights>(*node.op) != nullptr)
    return Rounding::None;
  if (has_half_weights(node) && suits_half(node)) return Rounding::Half;
  const bool rounds =
      asked_ != Rounding::None && looks_trained(node) && (asked_ != Rounding::Half || suits_half(node));
  return rounds ? asked_ : Rounding::None;
}

Rounding Roundings::of(const Node& node) const {
  // What is computed once for each shape gains nothing by rounding.
  if (node.outputs.empty() || !variance_.varies(node.output())) return Rounding::None;
  if (ops::as_product(*node.op) != nullptr) return of_product(node);
  if (const auto* attention = node.as<ops::Attention>(); attention != nullptr && !attention->reaches_jump) {
    if (asked_ == Rounding::Half ||
        std::ranges::all_of(std::span(node.inputs).first(3), comes_from_half_product))
      return Rounding::Half;
  }
  const bool takes_tf32 =
      node.as<ops::MatMul>() != nullptr && jumps_.reach_of(node.output()) != passes::Reach::Jump;
  return takes_tf32 && asked_ == Rounding::Tf32 ? Rounding::Tf32 : Rounding::None;
}

}  // namespace unbent::cuda
