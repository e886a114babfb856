// PyTorch exports a group norm as an instance norm between two reshapes, followed by a scale and a
// bias. Keeping channels and positions on axes of their own lets it run channels-last, and lets the
// norm take the scale and the bias.

#include <numeric>

#include "ops/build.h"
#include "ops/map.h"
#include "ops/norms.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "passes/term.h"

namespace unbent::passes {
namespace {

/// The Norm of [batch, groups, ...] over all its later axes, if `value` is that reshaped to [batch, channels,
/// ...].
const Node* norm_behind(const Value* value) {
  if (value->made_by<ops::Reshape>() == nullptr || value->rank() < 3) return nullptr;
  const Value* normed = value->producer->inputs[0];
  const auto* norm = normed->made_by<ops::Norm>();
  if (norm == nullptr || sole_user(normed) != value->producer || normed->rank() < 3) return nullptr;
  const bool over_rest = norm->axes.front() == 2 && std::ssize(norm->axes) == normed->rank() - 2;
  const bool in_groups = value->dim(1).is_constant() && normed->dim(1).is_constant() && value->dim(1) != 0 &&
                         normed->dim(1) != 0 && mod(value->dim(1), normed->dim(1)) == 0;
  return over_rest && in_groups && normed->dim(0) == value->dim(0) ? normed->producer : nullptr;
}

/// [batch, channels, ...] as [batch, groups, members, ...]; a size of 1 stays for both.
Dims split_channels(Dims shape, const Dim& groups) {
  const Dim channels = shape[1];
  if (channels != 1) shape[1] = groups;
  shape.insert(shape.begin() + 2, floor_div(channels, shape[1]));
  return shape;
}

Values unflatten_groups(Builder& b, const Node& node) {
  const Node* flat = node.outputs.size() == 1 ? norm_behind(node.output()) : nullptr;
  if (flat == nullptr || flat->output()->rank() != 3 || node.output()->rank() == kMaxRank) return {};
  if (flat->inputs[1]->dim(2) != 1 || flat->inputs[2]->dim(2) != 1) return {};
  const Dims shape = split_channels(node.output()->shape(), flat->output()->dim(1));
  Values inputs{ops::reshape(b, flat->inputs[0], shape)};
  for (Value* weights : {flat->inputs[1], flat->inputs[2]}) {
    Dims padded = weights->shape();
    padded.resize(shape.size(), 1);
    inputs.push_back(ops::reshape(b, weights, std::move(padded)));
  }
  const auto& norm = *flat->as<ops::Norm>();
  std::vector<int> axes(shape.size() - 2);
  std::iota(axes.begin(), axes.end(), 2);
  return {ops::reshape(b, b.add(ops::Norm(norm.kind, std::move(axes), norm.epsilon), inputs),
                       node.output()->shape())};
}

bool is_per_channel(const Value* weights) {
  return weights != nullptr && weights->constant() != nullptr && product(weights->shape()) == weights->dim(1);
}

Values absorb_channel_affine(Builder& b, const Node& node) {
  if (node.as<ops::Map>() == nullptr) return {};
  const Term term(node.output());
  const bool scales = term.fn() == Fn::Mul;
  for (int side = 0; side < 2 && (scales || term.fn() == Fn::Add); ++side) {
    const Value* merged = term[side].value();
    const Node* norm = merged != nullptr && sole_user(merged) == &node ? norm_behind(merged) : nullptr;
    if (norm == nullptr || !is_per_channel(term[1 - side].value()) ||
        merged->shape() != node.output()->shape())
      continue;
    const Dim& groups = norm->output()->dim(1);
    if (norm->output()->shape() != split_channels(merged->shape(), groups)) continue;
    Values inputs = norm->inputs;
    if (ops::uniform_value(inputs[2]) != 0.0 || (scales && ops::uniform_value(inputs[1]) != 1.0)) continue;
    Value* weights = term[1 - side].value();
    inputs[scales ? 1 : 2] = ops::reshape(b, weights, split_channels(weights->shape(), groups));
    return {ops::reshape(b, b.add_all(norm->op, inputs)[0], merged->shape())};
  }
  return {};
}

}  // namespace

void find_group_norms(Rewriter& rewriter) {
  rewriter.apply({{"unflatten group norm", unflatten_groups},
                  {"absorb scale or bias into group norm", absorb_channel_affine}});
}

}  // namespace unbent::passes
