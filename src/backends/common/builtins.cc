#include "backends/common/builtins.h"

#include "backends/common/backend.h"

namespace unbent {

Sizes read_sizes(const Call& call, const std::vector<Scalar>& registers) {
  Sizes sizes;
  for (size_t i = 0; i < registers.size(); ++i) sizes[i] = call.size(registers[i]);
  return sizes;
}

void copy_into(const Device& device, const View& part, const View& whole, int axis, int64_t start) {
  if (part.count() == 0) return;
  LocalView place(part.dtype(), part.rank());
  place.set_layout(part.shape().data(), whole.strides().data());
  place.data = whole.data + start * whole.stride(axis) * static_cast<int64_t>(size_of(part.dtype()));
  device.copy(part, place);
}

std::optional<Lowered> lower_builtin(const Node& node, ScalarSource& sizes) {
  if (std::optional<Lowered> view = lower_view(node, sizes)) return view;
  if (std::optional<Lowered> sequence = lower_sequence(node, sizes)) return sequence;
  return lower_append(node);
}

}  // namespace unbent
