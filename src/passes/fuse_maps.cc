// A Map takes in the Maps that feed only it, so that their results never reach memory.

#include <algorithm>

#include "ops/build.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "passes/keep_bytes.h"
#include "passes/passes.h"
#include "passes/variance.h"

namespace unbent::passes {
namespace {

constexpr size_t kMostSteps = 64;
constexpr size_t kMostInputs = 12;

/// Builds one formula from several, with each operand and each step once.
class Fusion {
 public:
  /// Returns the step that holds the Map's result. The Map that makes `inlined` is added in its place.
  int add(const Node& map, const Value* inlined) {
    std::vector<int> places;
    for (Step step : map.as<ops::Map>()->formula) {
      Value* operand = step.fn == Fn::Input ? map.inputs[step.args[0]] : nullptr;
      if (operand != nullptr && operand == inlined) {
        places.push_back(add(*inlined->producer, nullptr));
        continue;
      }
      if (operand != nullptr) step.args[0] = place_in(operands, operand);
      for (int i = 0; i < arity(step.fn); ++i) step.args[i] = places[step.args[i]];
      // Literals are never merged: 0 and -0 compare equal.
      const bool is_last = inlined != nullptr && places.size() + 1 == map.as<ops::Map>()->formula.size();
      if (step.fn == Fn::Literal || is_last) {
        places.push_back(static_cast<int>(formula.size()));
        formula.push_back(step);
      } else {
        places.push_back(place_in(formula, step));
      }
    }
    return places.back();
  }

  Formula formula;
  Values operands;

 private:
  template <class T>
  static int place_in(std::vector<T>& list, const T& item) {
    const auto place = static_cast<int>(std::ranges::find(list, item) - list.begin());
    if (place == std::ssize(list)) list.push_back(item);
    return place;
  }
};

bool is_dequantised(const Value* value) {
  // An input, a cast, and two steps with a literal each.
  constexpr size_t kLongest = 6;
  return widens_bytes(value) && value->made_by<ops::Map>()->formula.size() <= kLongest;
}

/// Whether it is one plain step from one tensor of its size, such as `x - mean`, and only Maps read it.
bool is_one_step_away(const Value* value) {
  const Node& node = *value->producer;
  const Formula& formula = node.as<ops::Map>()->formula;
  const Fn fn = formula.back().fn;
  const auto is_whole = [&](const Value* other) { return other->shape() == value->shape(); };
  return (fn == Fn::Add || fn == Fn::Sub || fn == Fn::Mul || fn == Fn::Div) &&
         std::ranges::count_if(formula, [](const Step& step) { return arity(step.fn) > 0; }) == 1 &&
         std::ranges::count_if(node.inputs, is_whole) == 1 &&
         std::ranges::all_of(value->users, [&](const Node* user) {
           return user->as<ops::Map>() != nullptr && user->parent == node.parent && is_whole(user->output());
         });
}

/// Whether it only widens half floats, each of which the node reads a few times at most.
bool is_widened_for_few(const Value* value, const Node& node) {
  constexpr int64_t kFew = 4;
  const Formula& formula = value->made_by<ops::Map>()->formula;
  if (formula.size() != 2 || formula[1].fn != Fn::Cast || value->dtype() != DType::F32 ||
      !ops::HalfWeights::holds(formula[0].dtype))
    return false;
  Dim readings = 1;
  for (int axis = 0; axis < value->rank(); ++axis) {
    if (value->dim(axis) != node.output()->dim(axis)) readings = readings * node.output()->dim(axis);
  }
  return readings.bounds().high <= kFew;
}

/// Repeating work for each element that it is broadcast to, or for each run, would cost more than it saves.
/// Dequantising again, or taking one step again, costs less than a tensor between.
bool is_worth_inlining(const Value* input, const Node& node, bool computed_earlier) {
  return input->made_by<ops::Map>() != nullptr &&
         (sole_user(input) == &node || (is_dequantised(input) && input->region == node.parent) ||
          is_one_step_away(input)) &&
         !computed_earlier && input->dtype() != DType::String &&
         (input->shape() == node.output()->shape() || is_widened_for_few(input, node));
}

/// Inlines no value that `stays`. Tells whether some Map reads bytes.
bool fuse_but(Rewriter& rewriter, bool (*stays)(const Value*)) {
  Graph& graph = rewriter.graph();
  const Variance variance(graph);
  bool has_bytes = false;
  for_each_node(graph.root(), [&](Node* node) {
    if (node->as<ops::Map>() == nullptr) return;
    const bool varies = variance.varies(node->output());
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const Value* input = node->inputs[i];
      has_bytes = has_bytes || is_bytes(input);
      if (!is_worth_inlining(input, *node, varies && !variance.varies(input)) || stays(input)) continue;
      Fusion fusion;
      fusion.add(*node, input);
      if (fusion.formula.size() > kMostSteps || fusion.operands.size() > kMostInputs ||
          !rewriter.admit("fuse maps", *node))
        continue;
      rewriter.rewrite_in_place(node, std::make_shared<ops::Map>(std::move(fusion.formula)), fusion.operands);
      i = SIZE_MAX;  // start again, on the new inputs
    }
  });
  return has_bytes;
}

/// A backend may have the product write these bytes itself.
bool quantises_a_product(const Value* value) {
  if (!narrows_to_bytes(value)) return false;
  const Node* source = value->producer->inputs[0]->producer;
  return source != nullptr && ops::as_product(*source->op) != nullptr;
}

}  // namespace

void fuse_maps(Rewriter& rewriter) {
  // Each quantisation and dequantisation is first a Map of its own, which can move.
  if (!fuse_but(rewriter, is_bytes)) return;
  sweep(rewriter.graph());
  keep_bytes(rewriter);
  sweep(rewriter.graph());
  fuse_but(rewriter, quantises_a_product);
  drop_idle_requantisations(rewriter);
}

}  // namespace unbent::passes
