// Linears of one input, such as queries, keys and values, become one whose result is sliced.

#include <algorithm>
#include <tuple>

#include "ops/build.h"
#include "ops/linear.h"
#include "passes/passes.h"

namespace unbent::passes {
namespace {

/// A convolution reads dense images, so a slice would have to be copied for it.
bool feeds_convolution(const Node* node) {
  return std::ranges::any_of(node->output()->users, [](const Node* user) {
    const ops::FusedProduct* product = ops::as_product(*user->op);
    return product != nullptr && !product->is_row_wise();
  });
}

/// The Linears that can be merged with each other, in their order.
std::vector<std::vector<Node*>> find_siblings(Graph& graph) {
  std::vector<std::vector<Node*>> groups;
  std::map<std::tuple<const Value*, const Region*, Digest, DType>, size_t> places;
  for_each_node(graph.root(), [&](Node* node) {
    const auto* linear = node->as<ops::Linear>();
    if (linear == nullptr || !linear->may_have_parts()) return;
    if (linear->epilogue.has_gate || linear->epilogue.has_residual || feeds_convolution(node)) return;
    const auto [place, is_new] = places.try_emplace(
        {node->inputs[0], node->parent, linear->digest(), node->inputs[1]->dtype()}, groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(node);
  });
  return groups;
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
  for (const std::vector<Node*>& siblings : find_siblings(rewriter.graph())) {
    if (siblings.size() > 1 && rewriter.admit("merge projections", *siblings[0])) merge(rewriter, siblings);
  }
}

}  // namespace unbent::passes
