#include "backends/cuda/walk.h"

#include <bit>

#include "base/check.h"

namespace unbent::cuda {

Strided strided(const View& view) {
  Strided operand{view.data};
  for (int axis = 0; axis < view.rank(); ++axis)
    operand.strides[axis] = view.dim(axis) == 1 ? 0 : view.stride(axis);
  return operand;
}

void complete(Space& space) {
  for (int64_t axis = 0; axis < space.rank && space.count > 0 && space.count <= Space::kMostDivisible;
       ++axis) {
    const auto size = static_cast<uint64_t>(space.sizes[axis]);
    const u32 shift = 31 + std::bit_width(size - 1);
    space.divisors[axis] = {static_cast<u32>(((uint64_t{1} << shift) + size - 1) / size), shift};
  }
}

void plan_walk(Extents shape, std::span<const Strided> operands, Space& space, Array* arrays) {
  space = {.count = count_of(shape)};
  for (size_t i = 0; i < operands.size(); ++i) arrays[i] = {const_cast<void*>(operands[i].data)};
  for (size_t axis = shape.size(); space.count > 0 && axis-- > 0;) {
    if (shape[axis] == 1) continue;
    const int64_t last = space.rank - 1;
    bool continues = last >= 0;
    for (size_t i = 0; continues && i < operands.size(); ++i)
      continues = operands[i].strides[axis] == arrays[i].strides[last] * space.sizes[last];
    if (continues) {
      space.sizes[last] *= shape[axis];
      continue;
    }
    UNBENT_CHECK(space.rank < kMaxAxes);
    for (size_t i = 0; i < operands.size(); ++i) arrays[i].strides[space.rank] = operands[i].strides[axis];
    space.sizes[space.rank++] = shape[axis];
  }
  if (space.rank == 0) space.sizes[space.rank++] = 1;
  complete(space);
}

SplitShape::SplitShape(Extents shape, uint32_t inner) : rank_(shape.size()) {
  for (size_t axis = 0; axis < rank_; ++axis) {
    const bool is_inner = (inner >> axis & 1) != 0;
    inner_[axis] = is_inner ? shape[axis] : 1;
    outer_[axis] = is_inner ? 1 : shape[axis];
  }
}

}  // namespace unbent::cuda
