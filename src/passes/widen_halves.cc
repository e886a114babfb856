// Work in float16 and bfloat16 is done in float32, which has the tuned kernels.
//
// Each such node is rebuilt in float32 between casts. A Cast to a half float only says where a value is
// stored, so it cancels against the widening of the next node. Where the model itself asks for rounding
// there is a CastUnsaturated, which stays.

#include <algorithm>

#include "ops/build.h"
#include "ops/map.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
bool has_halves(const Value* value) { return is_half(value->dtype()); }

/// The operand, if the node is nothing but a Cast of it.
Value* cast_operand(const Node* node) {
  const auto* map = node != nullptr ? node->as<ops::Map>() : nullptr;
  const bool casts = map != nullptr && node->inputs.size() == 1 && map->formula.size() == 2 &&
                     map->formula[0].fn == Fn::Input && map->formula[1].fn == Fn::Cast;
  return casts ? node->inputs[0] : nullptr;
}

/// The float32 value that a half one stores, if there is one.
Value* wide_source(const Value* value) {
  Value* operand = has_halves(value) ? cast_operand(value->producer) : nullptr;
  return operand != nullptr && operand->dtype() == DType::F32 ? operand : nullptr;
}

Value* widened(Builder& b, Value* value) {
  if (!has_halves(value)) return value;
  Value* source = wide_source(value);
  return source != nullptr ? source : ops::cast(b, value, DType::F32);
}

Values widen_map(Builder& b, const Node& node, Formula formula, const Values& inputs) {
  if (cast_operand(&node) != nullptr && inputs[0]->dtype() == DType::F32) return inputs;
  for (Step& step : formula) {
    if (step.fn == Fn::Bitcast || (step.fn == Fn::CastUnsaturated && is_half(step.dtype))) return {};
    if (is_half(step.dtype)) step.dtype = DType::F32;
  }
  return {ops::map(b, std::move(formula), inputs)};
}

/// Moving halves is cheap, and keeps tables and caches narrow. But a view is widened so that no cast
/// stands between it and the op that reads through it.
bool only_moves_halves(const Node& node) {
  if (node.op->is_view() && node.as<ops::Slice>() == nullptr) return false;
  bool moves = false;
  bool any_wide = false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value* input = node.inputs[i];
    if (!has_halves(input) || !node.op->moves(i)) continue;
    if (wide_source(input) == nullptr && input->constant() == nullptr) return true;
    moves = true;
    any_wide = any_wide || wide_source(input) != nullptr;
  }
  return moves && !any_wide;
}

/// Whether it is one of the casts that this pass leaves around float32 work.
bool is_boundary(const Node& node) {
  const Value* operand = cast_operand(&node);
  if (operand == nullptr) return false;
  return operand->dtype() == DType::F32 ||
         (node.output()->dtype() == DType::F32 && wide_source(operand) == nullptr);
}

bool can_be_rebuilt(const Node& node) {
  const auto is_plain = [](const Value* output) {
    return !output->is_sequence() && output->bindings.empty() && output->dtype() != DType::String;
  };
  return node.regions.empty() && node.op->is_deterministic() &&
         std::ranges::none_of(node.inputs, &Value::is_sequence) &&
         std::ranges::all_of(node.outputs, is_plain);
}

Values widen_node(Builder& b, const Node& node) {
  const auto* map = node.as<ops::Map>();
  const bool involves_halves = map != nullptr ? std::ranges::any_of(map->formula, is_half, &Step::dtype)
                                              : std::ranges::any_of(node.inputs, has_halves);
  if (!involves_halves || is_boundary(node) || !can_be_rebuilt(node) || only_moves_halves(node)) return {};
  Values inputs;
  for (Value* input : node.inputs) inputs.push_back(widened(b, input));
  Values outputs = map != nullptr ? widen_map(b, node, map->formula, inputs) : b.add_all(node.op, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = ops::cast(b, outputs[i], node.outputs[i]->dtype());
  return outputs;
}

}  // namespace

void widen_halves(Rewriter& rewriter) { rewriter.apply({{"widen halves", widen_node}}); }

}  // namespace unbent::passes
