// Work in float16 and bfloat16 is done in float32, which has the tuned kernels.
//
// Each such node is rebuilt in float32 between casts. A Cast to a half float only says where a value is
// stored, so it cancels against the widening of the next node; a CastUnsaturated rounds, and stays. A matrix
// of weights is not widened: its product becomes a Linear that reads it as it is stored.
//
// To leave a value unrounded is a shortcut (shortcuts.h), and all its readers must see one value. So it is
// rounded for all of them if it reaches a jump, or if any of them gets it as a half float.

#include <algorithm>

#include "ops/build.h"
#include "ops/grouped_linear.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "ops/views.h"
#include "passes/find_products.h"
#include "passes/jumps.h"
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

bool involves_halves(const Node& node) {
  // It works in float32 whatever its weights are.
  if (node.as<ops::GroupedLinear>() != nullptr) return false;
  const auto* map = node.as<ops::Map>();
  return map != nullptr ? std::ranges::any_of(map->formula, is_half, &Step::dtype)
                        : std::ranges::any_of(node.inputs, has_halves);
}

bool can_be_rebuilt(const Node& node) {
  if (const auto* map = node.as<ops::Map>()) {
    const auto needs_bits = [](const Step& step) {
      return step.fn == Fn::Bitcast || (step.fn == Fn::CastUnsaturated && is_half(step.dtype));
    };
    if (std::ranges::any_of(map->formula, needs_bits)) return false;
  }
  const auto is_plain = [](const Value* output) {
    return !output->is_sequence() && output->bindings.empty() && output->dtype() != DType::String;
  };
  return !node.outputs.empty() && node.regions.empty() && node.op->is_deterministic() &&
         std::ranges::none_of(node.inputs, &Value::is_sequence) &&
         std::ranges::all_of(node.outputs, is_plain);
}

/// Which values must be rounded, by their ids.
class Roundings {
 public:
  explicit Roundings(const Graph& graph) : jumps_(graph), stored_(graph.value_count(), false) {
    mark_stored(graph.root());
  }

  /// Rounding makes ties, so here a ranking is a jump too.
  bool holds(const Value* value) const {
    return has_halves(value) && (jumps_.reach_of(value) != Reach::Smooth || stored_[value->id]);
  }

 private:
  /// Marks what some reader gets as a half float, itself or in a copy.
  void mark_stored(const Region* region) {
    for (const Node* node = region->yield; node != nullptr; node = node->previous) {
      for (const Region* inner : node->regions) mark_stored(inner);
      const bool in_halves = !can_be_rebuilt(*node) && involves_halves(*node);
      const bool stored = !node->outputs.empty() && stored_[node->output()->id];
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        const bool copies = node->op->is_view() || node->op->moves(i) || cast_operand(node) != nullptr;
        const bool rounds = in_halves && (has_halves(node->inputs[i]) || node->as<ops::Map>() != nullptr);
        if (rounds || (stored && copies)) stored_[node->inputs[i]->id] = true;
      }
    }
  }

  Jumps jumps_;
  std::vector<bool> stored_;
};

/// Moving halves is cheap, and keeps tables and caches small. But a view that need not be rounded is
/// widened, so that no cast stands between it and the op that reads through it.
bool only_moves_halves(const Node& node, bool rounds) {
  if (node.op->is_view() && node.as<ops::Slice>() == nullptr) return rounds && !wide_source(node.inputs[0]);
  bool moves = false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!has_halves(node.inputs[i]) || !node.op->moves(i)) continue;
    if (wide_source(node.inputs[i]) != nullptr) return false;
    moves = true;
  }
  return moves;
}

/// Whether it is one of the casts that this pass leaves around float32 work.
bool is_boundary(const Node& node, bool rounds) {
  const Value* operand = cast_operand(&node);
  if (operand == nullptr) return false;
  if (operand->dtype() == DType::F32) return !rounds;
  return node.output()->dtype() == DType::F32 && wide_source(operand) == nullptr;
}

Value* widened(Builder& b, Value* value) {
  if (!has_halves(value)) return value;
  Value* source = wide_source(value);
  return source != nullptr ? source : ops::cast(b, value, DType::F32);
}

Values in_float32(Builder& b, const Node& node) {
  if (multiplies_by_weights(node) && node.inputs[0]->constant() == nullptr)
    return {as_linear(b, widened(b, node.inputs[0]), node)};
  Values inputs = node.inputs;
  for (Value*& input : inputs) input = widened(b, input);
  const auto* map = node.as<ops::Map>();
  if (map == nullptr) return b.add_all(node.op, inputs);
  if (cast_operand(&node) != nullptr && inputs[0]->dtype() == DType::F32) return inputs;
  Formula formula = map->formula;
  for (Step& step : formula) {
    if (is_half(step.dtype)) step.dtype = DType::F32;
  }
  return {ops::map(b, std::move(formula), inputs)};
}

void widen(Rewriter& rewriter, Node* node, const Roundings& roundings) {
  if (!involves_halves(*node) || !can_be_rebuilt(*node)) return;
  const bool rounds = roundings.holds(node->output());
  if (is_boundary(*node, rounds) || only_moves_halves(*node, rounds)) return;
  if (!rewriter.admit("widen halves", *node)) return;
  Builder b = rewriter.builder_at(node);
  const Values outputs = node->outputs;
  Values results = in_float32(b, *node);
  for (size_t i = 0; i < results.size(); ++i) {
    const DType dtype = outputs[i]->dtype();
    const Formula rounding{{.dtype = DType::F32}, {.fn = Fn::CastUnsaturated, .dtype = dtype}};
    results[i] =
        roundings.holds(outputs[i]) ? ops::map(b, rounding, {results[i]}) : ops::cast(b, results[i], dtype);
  }
  for (size_t i = 0; i < results.size(); ++i) rewriter.replace(outputs[i], results[i]);
}

}  // namespace

void widen_halves(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  bool any = false;
  for_each_node(graph.root(), [&](const Node* node) { any = any || involves_halves(*node); });
  if (!any) return;
  // Spelled out, a norm or a softmax has a divisor, which is a jump.
  simplify(rewriter);
  find_norms(rewriter);
  sweep(graph);
  const Roundings roundings(graph);
  for_each_node(graph.root(), [&](Node* node) { widen(rewriter, node, roundings); });
}

}  // namespace unbent::passes
