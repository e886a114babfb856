// Linears of one input, such as queries, keys and values, become one whose result is sliced.

#include <algorithm>

#include "ops/build.h"
#include "ops/linear.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

/// The Linears from `node` on that it can be merged with, in their order.
std::vector<Node*> siblings_of(const Node* node) {
  const auto* linear = node->as<ops::Linear>();
  if (linear == nullptr || linear->epilogue.has_gate || linear->epilogue.has_residual) return {};
  std::vector<Node*> siblings = node->inputs[0]->users;
  std::erase_if(siblings, [&](const Node* user) {
    const auto* other = user->as<ops::Linear>();
    return other == nullptr || user->parent != node->parent || user->order < node->order ||
           user->inputs[0] != node->inputs[0] || other->epilogue != linear->epilogue;
  });
  std::ranges::sort(siblings, {}, &Node::order);
  return siblings;
}

/// A convolution reads dense images, so a slice would have to be copied for it.
bool feeds_convolution(const Node* node) {
  return std::ranges::any_of(node->output()->users,
                             [](const Node* user) { return user->as<ops::FusedConv>() != nullptr; });
}

void merge(Rewriter& rewriter, const std::vector<Node*>& siblings) {
  Builder b = rewriter.builder_at(siblings[0]);
  Values inputs{siblings[0]->inputs[0]};
  Values scales;
  Values biases;
  for (const Node* sibling : siblings) {
    inputs.insert(inputs.end(), sibling->inputs.begin() + 1, sibling->inputs.end() - 2);
    scales.push_back(sibling->inputs.end()[-2]);
    biases.push_back(sibling->inputs.back());
  }
  b.fold_everything = true;
  inputs.push_back(ops::concat(b, scales, 0));
  inputs.push_back(ops::concat(b, biases, 0));
  b.fold_everything = false;
  Value* merged = b.add_all(siblings[0]->op, inputs)[0];

  Values slices;
  Dim start = 0;
  for (const Node* sibling : siblings) {
    slices.push_back(ops::slice(b, merged, -1, start, sibling->output()->dim(-1)));
    start = start + sibling->output()->dim(-1);
  }
  for (size_t i = 0; i < siblings.size(); ++i) rewriter.replace(siblings[i]->output(), slices[i]);
}

}  // namespace

void merge_projections(Rewriter& rewriter) {
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    std::vector<Node*> siblings = siblings_of(node);
    std::erase_if(siblings, feeds_convolution);
    if (siblings.size() > 1 && rewriter.admit("merge projections", *node)) merge(rewriter, siblings);
  });
}

}  // namespace unbent::passes
