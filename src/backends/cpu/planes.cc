#include "backends/cpu/planes.h"

#include <algorithm>
#include <numeric>

#include "ops/build.h"
#include "ops/views.h"
#include "passes/rewriter.h"

namespace unbent::cpu {
namespace {

/// The axes of a channels-last image, in the order of a channels-first one.
std::vector<int> channels_first(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

}  // namespace

bool stands_between_transposes(const Node& node) {
  if (node.output()->rank() < 3) return false;
  const Node* user = passes::sole_user(node.output());
  const auto* before = node.inputs[0]->made_by<ops::Transpose>();
  const auto* after = user != nullptr ? user->as<ops::Transpose>() : nullptr;
  const std::vector<int> order = channels_first(node.output()->rank());
  return before != nullptr && after != nullptr && before->order == ops::inverse(order) &&
         after->order == order;
}

void keep_in_planes(const Node& node, Lowered& lowered) {
  lowered.inputs[0].layout = Layout::Any;
  lowered.memory_order = channels_first(node.output()->rank());
  lowered.name += " in planes";
}

kernels::Densified planes_of(Call& call) {
  const View& x = call.input(0);
  const auto rank = static_cast<size_t>(x.rank());
  int64_t shape[kMaxRank];
  int64_t strides[kMaxRank];
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int source = axis == 0 ? 0 : axis == 1 ? x.rank() - 1 : axis - 1;
    shape[axis] = x.dim(source);
    strides[axis] = x.stride(source);
  }
  return {{x.data, x.dtype(), {shape, rank}, {strides, rank}}, call.pool()};
}

}  // namespace unbent::cpu
