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
  int64_t added = 0;
  for (size_t i = 1; i < call.input_count(); ++i) added += call.input(i).dim(axis);
  grow_state(call, call.input(0), 0, axis, added);
  int64_t start = call.input(0).dim(axis);
  for (size_t i = 1; i < call.input_count(); start += call.input(i++).dim(axis))
    copy_into(call.device(), call.input(i), call.output(), axis, start);
}

}  // namespace

void grow_state(const Call& call, const View& state, size_t output, int axis, int64_t added) {
  View& out = call.output(output);
  Sizes shape;
  std::ranges::copy(state.shape(), shape.begin());
  shape[axis] = 1;
  const int64_t section = count_of({shape.data(), state.shape().size()});
  const int64_t length = state.dim(axis) + added;

  const bool extends = can_extend(state, axis, section, length);
  if (extends) {
    call.blocks().assign(out, state.block);
  } else {
    // Odd, lest the sections of a cache all fall on the same cache sets.
    shape[axis] = 2 * length + 1;
    call.allocate(output, {shape.data(), state.shape().size()}).block->growth = {axis, 0, shape[axis],
                                                                                 section};
  }
  Block::Growth& growth = out.block->growth;
  shape[axis] = length;
  out.set_layout(shape.data(), strides_with_capacity(state, axis, growth.capacity).data());
  if (!extends) copy_into(call.device(), state, out, axis, 0);
  growth.filled = length;
}

bool is_append(const Node& node) {
  const auto* concat = node.as<ops::Concat>();
  if (concat == nullptr || node.output()->dtype() == DType::String) return false;
  const Value* state = node.inputs[0];
  return state->producer == nullptr && state->region != nullptr && state->region->owner != nullptr &&
         !state->dim(concat->axis).is_constant();
}

std::optional<Lowered> lower_append(const Node& node) {
  if (!is_append(node)) return std::nullopt;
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
