// Transposes move towards the outputs, where they meet and cancel. This is what keeps a
// convolutional network channels-last from end to end.

#include <algorithm>

#include "ops/build.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "passes/simplify.h"

namespace unbent::passes {
namespace {

auto long_axes(const Value* value) { return value->rank() - std::ranges::count(value->shape(), Dim(1)); }

bool is_transposed_by(const Value* value, const std::vector<int>& order) {
  const auto* transpose = value->made_by<ops::Transpose>();
  return transpose != nullptr && transpose->order == order;
}

/// The result of the value's only user, if that transposes it by `order`.
const Value* sole_transpose(const Value* value, const std::vector<int>& order) {
  const Node* user = sole_user(value);
  return user != nullptr && user->as<ops::Transpose>() != nullptr && is_transposed_by(user->output(), order)
             ? user->output()
             : nullptr;
}

/// Whether the node reads its operands no worse once `order` is taken off them.
bool gains(const Node& node, const Value* leader, const std::vector<int>& order) {
  const std::vector<int> undo = ops::inverse(order);
  const Value* turned = sole_transpose(node.output(), undo);
  // Two that are about to cancel are no gain: counting them would sink the node straight back.
  const bool undone = turned != nullptr && sole_transpose(turned, order) == nullptr;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value* input = node.inputs[i];
    if (!node.op->permutes(i) || is_transposed_by(input, order)) continue;
    if (long_axes(input) > long_axes(leader)) return false;
    const bool free = input->constant() != nullptr || long_axes(input) < long_axes(leader) ||
                      moves_only_unit_axes(input, undo);
    // A loop's state stays as it lies, so that it can grow in place.
    const bool is_state =
        input->producer == nullptr && input->region != nullptr && input->region->owner != nullptr;
    if (is_state || (!free && !undone)) return false;
  }
  return true;
}

Values sink_through_op(Builder& b, const Node& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const auto* transpose = node.inputs[i]->made_by<ops::Transpose>();
    if (transpose == nullptr || !node.op->permutes(i)) continue;
    const std::vector<int> undo = ops::inverse(transpose->order);
    OpPtr op = node.op->permuted(node.inputs, undo);
    if (!op || !gains(node, node.inputs[i], transpose->order)) continue;
    Values inputs = node.inputs;
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (!node.op->permutes(k)) continue;
      // As a Reshape it cannot be sunk straight back.
      const bool trivial =
          !is_transposed_by(inputs[k], transpose->order) && moves_only_unit_axes(inputs[k], undo);
      Value* turned = ops::transpose(b, inputs[k], undo);
      inputs[k] = trivial ? ops::reshape(b, inputs[k], turned->shape()) : turned;
    }
    Values outputs = b.add_all(std::move(op), inputs);
    for (Value*& output : outputs) output = ops::transpose(b, output, transpose->order);
    return outputs;
  }
  return {};
}

/// Axes of a reshape's output that hold the same elements as a run of its input's axes.
struct Group {
  /// Where that run starts before the transpose.
  int source = 0;
  std::vector<int> axes;
};

/// Nothing if a group's axes were not side by side before the transpose.
std::optional<std::vector<Group>> groups_of(const Value* source, const std::vector<int>& order,
                                            const Dims& shape) {
  std::vector<int> from = order;
  std::erase_if(from, [&](int axis) { return source->dim(axis) == 1; });
  const auto adjacent = [&](int first, int second) {
    return first < second && product(std::span(source->shape()).subspan(first + 1, second - first - 1)) == 1;
  };
  std::vector<Group> groups;
  size_t next = 0;
  Dim taken = 1;
  Dim given = 1;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (taken == given && shape[axis] != 1) {
      if (next == from.size()) return std::nullopt;
      groups.push_back({from[next], {}});
      taken = source->dim(from[next++]);
      given = 1;
    }
    if (groups.empty()) groups.push_back({-1, {}});
    groups.back().axes.push_back(axis);
    given = given * shape[axis];
    while (mod(taken, given) != 0) {
      if (next == from.size() || !adjacent(from[next - 1], from[next])) return std::nullopt;
      taken = taken * source->dim(from[next++]);
    }
  }
  return next == from.size() && taken == given ? std::optional(groups) : std::nullopt;
}

Values sink_through_reshape(Builder& b, const Node& node) {
  const auto* reshape = node.as<ops::Reshape>();
  const auto* transpose = reshape != nullptr ? node.inputs[0]->made_by<ops::Transpose>() : nullptr;
  if (transpose == nullptr) return {};
  Value* source = node.inputs[0]->producer->inputs[0];
  std::optional<std::vector<Group>> groups = groups_of(source, transpose->order, reshape->shape);
  if (!groups) return {};
  std::ranges::sort(*groups, {}, &Group::source);
  std::vector<int> places;
  Dims shape;
  for (const Group& group : *groups) {
    for (const int axis : group.axes) {
      places.push_back(axis);
      shape.push_back(reshape->shape[axis]);
    }
  }
  return {ops::transpose(b, ops::reshape(b, source, std::move(shape)), ops::inverse(places))};
}

}  // namespace

void sink_transposes(Rewriter& rewriter) {
  rewriter.apply({{"merge views", merge_views},
                  {"reuse result", reuse_result},
                  {"sink transpose", sink_through_op},
                  {"sink transpose through reshape", sink_through_reshape}});
}

}  // namespace unbent::passes
