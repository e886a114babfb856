// Concat onto a loop's state: it grows in place, into spare capacity.

#include <algorithm>

#include "backends/common/builtins.h"
#include "ops/movement.h"

namespace unbent {
namespace {

Sizes strides_with_capacity(const View& view, int axis, int64_t capacity) {
  Sizes strides;
  int64_t stride = 1;
  for (int each = view.rank() - 1; each >= 0; --each) {
    strides[each] = stride;
    stride *= each == axis ? capacity : view.dim(each);
  }
  return strides;
}

bool can_extend(const View& state, int axis, int64_t section, int64_t length) {
  if (state.block == nullptr || state.data != state.block->data) return false;
  const Block::Growth& growth = state.block->growth;
  if (growth.axis != axis || growth.section != section || growth.filled != state.dim(axis) ||
      std::min(growth.capacity, growth.limit) < length)
    return false;
  return std::ranges::equal(
      state.strides(), std::span(strides_with_capacity(state, axis, growth.capacity).data(), state.rank()));
}

void run_append(const Call& call, int axis) {
  const View& state = call.input(0);
  View& out = call.output();
  Sizes shape;
  std::ranges::copy(state.shape(), shape.begin());
  shape[axis] = 1;
  const int64_t section = count_of({shape.data(), state.shape().size()});
  int64_t length = 0;
  for (size_t i = 0; i < call.input_count(); ++i) length += call.input(i).dim(axis);

  const bool extends = can_extend(state, axis, section, length);
  if (extends) {
    call.blocks().assign(out, state.block);
  } else {
    // Odd, lest the sections of a cache all fall on the same cache sets.
    shape[axis] = 2 * length + 1;
    call.allocate(0, {shape.data(), state.shape().size()}).block->growth = {axis, 0, shape[axis], section};
  }
  Block::Growth& growth = out.block->growth;
  shape[axis] = length;
  out.set_layout(shape.data(), strides_with_capacity(state, axis, growth.capacity).data());
  for (size_t i = extends ? 1 : 0; i < call.input_count(); ++i) {
    copy_into(call.device(), call.input(i), out, axis, growth.filled);
    growth.filled += call.input(i).dim(axis);
  }
}

}  // namespace

std::optional<Lowered> lower_append(const Node& node) {
  const auto* concat = node.as<ops::Concat>();
  if (concat == nullptr || node.output()->dtype() == DType::String) return std::nullopt;
  const Value* state = node.inputs[0];
  if (state->producer != nullptr || state->region == nullptr || state->region->owner == nullptr ||
      state->dim(concat->axis).is_constant()) {
    return std::nullopt;
  }
  return lower_as_append(node);
}

Lowered lower_as_append(const Node& node) {
  // The output shares only counted memory, never the arena's.
  return {
      .kernel = make_kernel([axis = node.as<ops::Concat>()->axis](Call& call) { run_append(call, axis); }),
      .inputs = operands_of(node),
      .placement = Placement::Own,
      .name = "Append"};
}

}  // namespace unbent
