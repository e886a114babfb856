// Small identities that bring a graph to the form that the other passes expect.

#include "passes/simplify.h"

#include <algorithm>

#include "ops/build.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "passes/term.h"

namespace unbent::passes {
namespace {

/// A Map broadcasts by itself.
Values drop_expand(Builder& b, const Node& node) {
  const auto* map = node.as<ops::Map>();
  for (size_t i = 0; map != nullptr && i < node.inputs.size(); ++i) {
    if (node.inputs[i]->made_by<ops::Expand>() == nullptr) continue;
    Values inputs = node.inputs;
    inputs[i] = inputs[i]->producer->inputs[0];
    bool keeps_shape = true;
    for (int axis = 0; axis < inputs[i]->rank(); ++axis) {
      const Dim& size = node.inputs[i]->dim(axis);
      const auto supplies = [&](const Value* input) { return input->dim(axis) == size; };
      keeps_shape &=
          supplies(inputs[i]) || (inputs[i]->dim(axis) == 1 && std::ranges::any_of(inputs, supplies));
    }
    if (keeps_shape) return {ops::map(b, map->formula, inputs)};
  }
  return {};
}

/// x * 1 and its like.
Values drop_neutral(Builder& /*b*/, const Node& node) {
  if (node.as<ops::Map>() == nullptr || node.inputs.size() != 1) return {};
  const Term term(node.output());
  const bool by_one =
      (term.fn() == Fn::Mul || term.fn() == Fn::Div || term.fn() == Fn::Pow) && term[1].literal() == 1.0;
  return by_one && term[0].value() == node.inputs[0] ? node.inputs : Values();
}

/// As PyTorch does.
Values half_power_to_root(Builder& b, const Node& node) {
  if (node.as<ops::Map>() == nullptr || node.inputs.size() != 1) return {};
  const Term term(node.output());
  if (term.fn() != Fn::Pow || term[0].value() != node.inputs[0]) return {};
  const std::optional<double> power = term[1].literal();
  if (power != 0.5 && power != -0.5) return {};
  Value* root = ops::apply(b, Fn::Sqrt, node.inputs);
  return {power == 0.5 ? root : ops::apply(b, Fn::Div, 1.0, root)};
}

/// The extreme that an ArgReduce of the same axis finds anyway.
Values share_extreme(Builder& b, const Node& node) {
  const auto* reduce = node.as<ops::Reduce>();
  if (reduce == nullptr) return {};
  for (const Node* user : node.inputs[0]->users) {
    const auto* arg = user->as<ops::ArgReduce>();
    if (arg != nullptr && user->parent == node.parent && arg->reduction == reduce->reduction &&
        reduce->axes == std::vector{arg->axis}) {
      return {b.add_all(user->op, node.inputs)[0]};
    }
  }
  return {};
}

/// A slice that lies within one part of a Concat.
Values slice_one_part(Builder& b, const Node& node) {
  const auto* slice = node.as<ops::Slice>();
  const auto* concat = slice != nullptr ? node.inputs[0]->made_by<ops::Concat>() : nullptr;
  if (concat == nullptr || concat->axis != slice->axis || slice->step != 1) return {};
  // Each slice searches the parts, so very many of both would take quadratic time.
  constexpr size_t kMostParts = 256;
  if (node.inputs[0]->producer->inputs.size() > kMostParts) return {};
  Dim start = slice->start;
  for (Value* part : node.inputs[0]->producer->inputs) {
    if (less_equal(0, start) == 1 && less_equal(start + slice->count, part->dim(slice->axis)) == 1) {
      Value* piece = ops::slice(b, part, slice->axis, start, slice->count);
      return piece->shape() == node.output()->shape() ? Values{piece} : Values();
    }
    start = start - part->dim(slice->axis);
  }
  return {};
}

}  // namespace

bool moves_only_unit_axes(const Value* input, std::span<const int> order) {
  std::vector<int> moved(order.begin(), order.end());
  std::erase_if(moved, [&](int axis) { return input->dim(axis) == 1; });
  return std::ranges::is_sorted(moved);
}

Values reuse_result(Builder& b, const Node& node) {
  if (node.inputs.empty() || !node.regions.empty() || !node.op->is_deterministic()) return {};
  // Whoever uses a symbol that the node binds needs the node itself.
  if (std::ranges::any_of(node.outputs, [](const Value* output) { return !output->bindings.empty(); }))
    return {};
  if (const Node* twin = b.find_equal(*node.op, node.inputs)) return twin->outputs;
  const auto is_constant = [](const Value* value) { return value->constant() != nullptr; };
  if (!std::ranges::all_of(node.inputs, is_constant)) return {};
  const Values results = b.add_all(node.op, node.inputs);
  return std::ranges::all_of(results, is_constant) ? results : Values();
}

Values merge_views(Builder& b, const Node& node) {
  if (!node.op->is_view()) return {};
  Value* x = node.inputs[0];
  if (const auto* reshape = node.as<ops::Reshape>()) {
    const auto* transpose = x->made_by<ops::Transpose>();
    if (transpose != nullptr && moves_only_unit_axes(x->producer->inputs[0], transpose->order)) {
      return {ops::reshape(b, x->producer->inputs[0], reshape->shape)};
    }
    if (x->made_by<ops::Reshape>() != nullptr || x->shape() == reshape->shape)
      return {ops::reshape(b, x, reshape->shape)};
  } else if (const auto* transpose = node.as<ops::Transpose>()) {
    if (x->made_by<ops::Transpose>() != nullptr) return {ops::transpose(b, x, transpose->order)};
    if (x->made_by<ops::Reshape>() != nullptr && moves_only_unit_axes(x, transpose->order)) {
      return {ops::reshape(b, x, node.output()->shape())};
    }
  } else if (const auto* slice = node.as<ops::Slice>()) {
    const auto* inner = x->made_by<ops::Slice>();
    if (inner != nullptr && inner->axis == slice->axis)
      return {ops::slice(b, x, slice->axis, slice->start, slice->count, slice->step)};
  } else if (x->shape() == node.output()->shape()) {
    return {x};
  }
  return {};
}

void simplify(Rewriter& rewriter) {
  rewriter.apply({{"reuse result", reuse_result},
                  {"merge views", merge_views},
                  {"drop expand", drop_expand},
                  {"drop neutral", drop_neutral},
                  {"half power to root", half_power_to_root},
                  {"share extreme", share_extreme},
                  {"slice one part", slice_one_part}});
}

}  // namespace unbent::passes
