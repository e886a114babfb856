// The scale that dynamic quantisation finds at run time moves into the integer product that it multiplies.

#include "ops/build.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "passes/passes.h"
#include "passes/term.h"

namespace unbent::passes {
namespace {

using ops::IntegerWeights;

Values scaled_product(Builder& b, const Node& user, const Value* sums, Value* factors) {
  const Node* node = sums->producer;
  if (node == nullptr || ops::format_of<IntegerWeights>(*node->op) == nullptr) return {};
  if (ops::as_product(*node->op)->epilogue != ops::Epilogue() || sole_user(sums) != &user) return {};
  const Dim count = product(factors->shape());
  if (sums->shape() != user.output()->shape() ||
      (count != 1 && (count != factors->dim(-1) || count != sums->dim(-1)))) {
    return {};
  }
  Values inputs = node->inputs;
  Value*& held = inputs[IntegerWeights::kFactors];
  // Two factors made into one would round differently.
  if (ops::uniform_value(inputs[IntegerWeights::kBias]) != 0.0 || ops::uniform_value(held) != 1.0) return {};
  held = ops::reshape(b, factors, {count});
  return b.add_all(node->op, inputs);
}

Values fuse_factor(Builder& b, const Node& node) {
  if (node.as<ops::Map>() == nullptr) return {};
  const Term term(node.output());
  if (term.fn() != Fn::Mul) return {};
  Value* left = term[0].value();
  Value* right = term[1].value();
  if (left == nullptr || right == nullptr || left == right) return {};
  const Values fused = scaled_product(b, node, left, right);
  return fused.empty() ? scaled_product(b, node, right, left) : fused;
}

}  // namespace

void fuse_factors(Rewriter& rewriter) { rewriter.apply({{"fuse factor", fuse_factor}}); }

}  // namespace unbent::passes
