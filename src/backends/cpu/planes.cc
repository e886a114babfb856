#include "backends/cpu/planes.h"

#include <algorithm>
#include <numeric>

#include "ops/build.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "ops/sliding.h"
#include "ops/views.h"

namespace unbent::cpu {
namespace {

/// The axes of a channels-last image, in the order of a channels-first one.
std::vector<int> channels_first(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

bool is_transposed(const Value* value, const std::vector<int>& order) {
  const auto* transpose = value->made_by<ops::Transpose>();
  return transpose != nullptr && transpose->order == order;
}

bool reads_planes(const Node& node) {
  const int rank = node.output()->rank();
  return rank >= 3 && is_transposed(node.inputs[0], ops::inverse(channels_first(rank)));
}

bool is_read_as_planes(const Value* value) {
  const Node* user = passes::sole_user(value);
  return user != nullptr && user->outputs.size() == 1 &&
         is_transposed(user->output(), channels_first(value->rank()));
}

Values transpose_before_map(Builder& b, const Node& node) {
  const Node* map = node.as<ops::Transpose>() != nullptr ? node.inputs[0]->producer : nullptr;
  if (map == nullptr || map->as<ops::Map>() == nullptr || map->inputs.size() != 1) return {};
  Value* image = map->inputs[0];
  const Node* window = image->producer;
  if (window == nullptr || (window->as<ops::Pool>() == nullptr && window->as<ops::FusedConv>() == nullptr))
    return {};
  if (passes::sole_user(image) != map || !reads_planes(*window) || !is_read_as_planes(map->output()))
    return {};
  return b.add_all(map->op, b.add_all(node.op, {image}));
}

}  // namespace

bool stands_between_transposes(const Node& node) {
  return reads_planes(node) && is_read_as_planes(node.output());
}

void isolate_windows(passes::Rewriter& rewriter) {
  rewriter.apply({{"transpose before map", transpose_before_map}});
}

void keep_in_planes(const Node& node, Lowered& lowered) {
  lowered.inputs[0].layout = Layout::Any;
  lowered.memory_order = channels_first(node.output()->rank());
  lowered.name += " in planes";
}

kernels::ImagePlanes image_planes(const View& images, const void* data) {
  return {const_cast<void*>(data), images.dim(-1), static_cast<int64_t>(size_of(images.dtype()))};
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
