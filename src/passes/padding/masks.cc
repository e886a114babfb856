#include "passes/padding/masks.h"

#include <algorithm>

namespace unbent::passes::padding {
namespace {

using ops::Expr;
using ops::Reduction;

constexpr size_t kFirstBias = ops::Attention::kFirstBias;

bool has_mask_along(const Node& attention, const Variance& variance, int axis) {
  return std::ranges::any_of(std::span(attention.inputs).subspan(kFirstBias), [&](const Value* bias) {
    return variance.varies(bias) && bias->dim(axis) != 1;
  });
}

}  // namespace

bool is_masked_attention(const Node& node, const Variance& variance) {
  return node.as<ops::Attention>() != nullptr && node.output()->dtype() == DType::F32 &&
         has_mask_along(node, variance, -1);
}

std::vector<int> possible_batch_axes(const Node& attention, const Variance& variance) {
  std::vector<int> axes;
  for (int axis = 0; axis < attention.output()->rank() - 2; ++axis) {
    if (has_mask_along(attention, variance, axis) && attention.inputs[1]->dim(axis) != 1)
      axes.push_back(axis);
  }
  axes.push_back(-1);
  return axes;
}

RowSpace space_of_keys(const Node& attention, int batch_axis) {
  const Value* keys = attention.inputs[1];
  return {batch_axis >= 0 ? keys->dim(batch_axis) : 1, keys->dim(-2)};
}

Biases::Biases(Builder& b, const Node& attention, const Variance& variance) : levels(b, nullptr) {
  const ops::Attention& op = *attention.as<ops::Attention>();
  ops::Attention later = op;
  later.replaces.clear();
  Values inputs(kFirstBias);
  Value* first = nullptr;
  for (size_t i = 0; i < op.replaces.size(); ++i) {
    Value* bias = attention.inputs[kFirstBias + i];
    if (!variance.varies(bias) && !op.replaces[i] &&
        product(ops::dims_between(bias, 0, bias->rank() - 2)) != 1) {
      others.push_back(bias);
    } else if (first == nullptr) {
      first = bias;
    } else {
      inputs.push_back(bias);
      later.replaces.push_back(op.replaces[i]);
    }
  }
  UNBENT_CHECK(first != nullptr);
  Dims shape = first->shape();
  if (op.causal_offset) {
    shape.end()[-2] = attention.inputs[0]->dim(-2);
    shape.back() = attention.inputs[1]->dim(-2);
  }
  levels = Expr(b, later.masked(b, ops::expand(b, first, shape), inputs));
}

Expr any_along(const Expr& truths, int batch_axis, int axis) {
  axis = ops::normal_axis(axis, truths->rank());
  std::vector<int> others;
  for (int each = 0; each < truths->rank(); ++each) {
    if (each != batch_axis && each != axis && truths->dim(each) != 1) others.push_back(each);
  }
  return truths.reduce(Reduction::Max, others)
      .reshape({batch_axis >= 0 ? truths->dim(batch_axis) : 1, truths->dim(axis)});
}

Sight::Sight(const Expr& levels, const Expr& depth, int batch_axis) : seen(levels), greedy(levels) {
  const std::vector keys{levels->rank() - 1};
  const Expr sees_all = levels.reduce(Reduction::Min, keys) >= -depth;
  seen = any_along(!((levels < -depth) | sees_all), batch_axis, -1);
  greedy = any_along(sees_all | !(levels.reduce(Reduction::Max, keys) >= -kLowestPeak), batch_axis, -2);
}

}  // namespace unbent::passes::padding
