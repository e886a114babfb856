// A slice moves above the op that feeds only it, so that what it drops is never computed.

#include "ops/build.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "passes/simplify.h"

namespace unbent::passes {
namespace {

/// The axis of a Reshape's input that is the very same as `axis` of its output.
std::optional<int> kept_axis(const Dims& before, const Dims& after, int axis) {
  const Dim outer = product(std::span(after).first(axis));
  Dim seen = 1;
  for (int each = 0; each < std::ssize(before); seen = seen * before[each++]) {
    if (seen == outer && before[each] == after[axis]) return each;
  }
  return std::nullopt;
}

Values push_slice(Builder& b, const Node& node) {
  const auto* slice = node.as<ops::Slice>();
  if (slice == nullptr) return {};
  const Value* whole = node.inputs[0];
  const Node* producer = whole->producer;
  if (producer == nullptr || producer->outputs.size() != 1 || sole_user(whole) != &node ||
      whole->dim(slice->axis) == 1)
    return {};
  // Two slices would swap places for ever, and a view of a constant or an input saves nothing.
  const Value* source = whole;
  while (source->producer != nullptr && source->producer->op->is_view()) {
    source = source->producer->inputs[0];
    if (sole_user(source) == nullptr) return {};
  }
  if (source->producer == nullptr) return {};

  const auto cut = [&](Value* value, int axis) {
    return ops::slice(b, value, axis, slice->start, slice->count, slice->step);
  };
  Values inputs = producer->inputs;
  if (producer->as<ops::Reshape>() != nullptr) {
    const std::optional<int> axis = kept_axis(inputs[0]->shape(), whole->shape(), slice->axis);
    return axis ? Values{ops::reshape(b, cut(inputs[0], *axis), node.output()->shape())} : Values();
  }
  if (const auto* inner = producer->as<ops::Slice>(); inner != nullptr && inner->axis < slice->axis)
    return {};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int axis = producer->op->input_axis(producer->inputs, i, slice->axis);
    if (axis == Op::kUnrelated || (axis >= 0 && inputs[i]->dim(axis) == 1)) continue;
    if (axis == Op::kMixed || inputs[i]->dim(axis) != whole->dim(slice->axis)) return {};
    // Weights must stay constants to be packed.
    const bool is_fixed =
        slice->start.is_constant() && slice->count.is_constant() && slice->step.is_constant();
    if (inputs[i]->constant() != nullptr && !is_fixed && inputs.size() > 1) return {};
    inputs[i] = cut(inputs[i], axis);
  }
  if (inputs == producer->inputs) return {};
  Value* part = b.add_all(producer->op, inputs)[0];
  return part->shape() == node.output()->shape() ? Values{part} : Values();
}

}  // namespace

void push_slices(Rewriter& rewriter) {
  rewriter.apply(
      {{"reuse result", reuse_result}, {"merge views", merge_views}, {"push slice up", push_slice}});
}

}  // namespace unbent::passes
