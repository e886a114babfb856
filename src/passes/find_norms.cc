// Layer, RMS and L2 norms, and softmax, where they are spelled in reductions and arithmetic.

#include <algorithm>
#include <cmath>

#include "ops/build.h"
#include "ops/map.h"
#include "ops/norms.h"
#include "ops/views.h"
#include "passes/jumps.h"
#include "passes/passes.h"
#include "passes/term.h"

namespace unbent::passes {
namespace {

using ops::Reduction;

struct Reduced {
  Term operand;
  std::vector<int> axes;
};

/// Looks through the casts with which an importer computes on half floats in float32.
Term uncast(const Term& term) {
  const auto is_single_or_half = [](DType dtype) {
    return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16;
  };
  const bool casts =
      term.fn() == Fn::Cast && is_single_or_half(term.dtype()) && is_single_or_half(term[0].dtype());
  return casts ? uncast(term[0]) : term;
}

std::optional<Reduced> reduced(const Term& result, Reduction reduction) {
  const Term term = uncast(result);
  const auto* reduce = term.value() != nullptr ? term.value()->made_by<ops::Reduce>() : nullptr;
  if (reduce == nullptr || reduce->reduction != reduction) return std::nullopt;
  return Reduced{uncast(Term(term.value()->producer->inputs[0])), reduce->axes};
}

/// x, if the term is x minus its own reduction over `axes`.
Value* uncentred(const Term& term, Reduction reduction, const std::vector<int>& axes) {
  const std::optional<Reduced> centre = term.fn() == Fn::Sub ? reduced(term[1], reduction) : std::nullopt;
  Value* x = centre && centre->axes == axes ? centre->operand.value() : nullptr;
  if (x == nullptr) return nullptr;
  if (uncast(term[0]) == centre->operand) return term[0].value();
  // The subtraction may have been left to broadcast what the reduction has expanded.
  return x->made_by<ops::Expand>() != nullptr && term[0].value() == x->producer->inputs[0] ? x : nullptr;
}

/// The axes, if the term is a reduction of the squares of `x`.
std::optional<std::vector<int>> squares_reduced(const Term& term, Reduction reduction, const Term& x) {
  const std::optional<Reduced> sum = reduced(term, reduction);
  if (!sum) return std::nullopt;
  const Term& square = sum->operand;
  const bool is_square =
      square.fn() == Fn::Mul ? square[1] == square[0] : square.fn() == Fn::Pow && square[1].literal() == 2.0;
  return is_square && uncast(square[0]) == uncast(x) ? std::optional(sum->axes) : std::nullopt;
}

/// Numerator and denominator of a / b, or of a * (1 / b).
std::optional<std::pair<Term, Term>> as_quotient(const Term& term) {
  if (term.fn() == Fn::Div) return std::pair(term[0], term[1]);
  for (int side = 0; side < 2 && term.fn() == Fn::Mul; ++side) {
    if (term[side].fn() == Fn::Div && term[side][0].literal() == 1.0)
      return std::pair(term[1 - side], term[side][1]);
  }
  return std::nullopt;
}

Values add_norm(Builder& b, Value* x, ops::NormKind kind, const std::vector<int>& axes, double epsilon) {
  // The kernels multiply by a reciprocal, which must exist, and drop a NaN in a maximum.
  if (epsilon != 0 && !(epsilon > 0 && std::isnormal(static_cast<float>(epsilon)))) return {};
  const auto uniform = [&](double value) {
    return ops::with_rank(b, ops::scalar(b, x->dtype(), value), x->rank());
  };
  return {b.add(ops::Norm(kind, axes, static_cast<float>(epsilon)), {x, uniform(1), uniform(0)})};
}

Values find_norm(Builder& b, const Node& node) {
  // A Norm's epsilon is a float32.
  if (node.as<ops::Map>() == nullptr || !is_float(node.output()->dtype()) ||
      node.output()->dtype() == DType::F64)
    return {};
  const auto quotient = as_quotient(Term(node.output()));
  if (!quotient || quotient->first.value() == nullptr) return {};
  const Term& x = quotient->first;
  const Term size = uncast(quotient->second);

  const auto [bounded, floor] = with_literal(size, Fn::Max).value_or(std::pair(size, 0.0));
  const Term root = uncast(bounded);
  if (root.fn() != Fn::Sqrt) return {};
  if (const auto axes = squares_reduced(root[0], Reduction::Sum, x))
    return add_norm(b, x.value(), ops::NormKind::L2, *axes, floor);

  const auto [variance, epsilon] = with_literal(root[0], Fn::Add).value_or(std::pair(root[0], 0.0));
  const auto axes = squares_reduced(variance, Reduction::Mean, x);
  if (!axes || root != size) return {};
  Value* source = uncentred(x, Reduction::Mean, *axes);
  return source != nullptr ? add_norm(b, source, ops::NormKind::Layer, *axes, epsilon)
                           : add_norm(b, x.value(), ops::NormKind::Rms, *axes, epsilon);
}

/// A constant scale, then a constant bias, join the Norm that they follow.
Values absorb_affine(Builder& b, const Node& node) {
  if (node.as<ops::Map>() == nullptr) return {};
  const Term term(node.output());
  for (int side = 0; side < 2 && (term.fn() == Fn::Mul || term.fn() == Fn::Add); ++side) {
    const Value* normed = term[side].value();
    Value* other = term[1 - side].value();
    if (normed == nullptr || normed->made_by<ops::Norm>() == nullptr || sole_user(normed) != &node) continue;
    if (other == nullptr || other->constant() == nullptr || normed->shape() != node.output()->shape())
      continue;
    Values inputs = normed->producer->inputs;
    const bool scales = term.fn() == Fn::Mul;
    if (ops::uniform_value(inputs[2]) != 0.0 || (scales && ops::uniform_value(inputs[1]) != 1.0)) continue;
    if (other->rank() - std::ranges::count(other->shape(), Dim(1)) > 1) continue;
    inputs[scales ? 1 : 2] = other;
    return b.add_all(normed->producer->op, inputs);
  }
  return {};
}

Values find_softmax(Builder& b, const Node& node) {
  if (node.as<ops::Map>() == nullptr) return {};
  const auto quotient = as_quotient(Term(node.output()));
  if (!quotient || quotient->first.fn() != Fn::Exp) return {};
  const std::optional<Reduced> total = reduced(quotient->second, Reduction::Sum);
  if (!total || total->operand != uncast(quotient->first) || total->axes.size() != 1) return {};
  Value* x = uncentred(quotient->first[0], Reduction::Max, total->axes);
  return x != nullptr ? Values{b.add(ops::Softmax(total->axes[0]), {x})} : Values();
}

}  // namespace

void unfold_unit_norms(Rewriter& rewriter) {
  const Jumps jumps(rewriter.graph());
  for_each_node(rewriter.graph().root(), [&](Node* node) {
    const auto* norm = node->as<ops::Norm>();
    if (norm == nullptr || norm->kind != ops::NormKind::L2 || jumps.reach_of(node->output()) != Reach::Jump)
      return;
    if (!rewriter.admit("unfold unit norm", *node)) return;
    Builder b = rewriter.builder_at(node);
    rewriter.replace(node->output(), norm->decompose(b, node->inputs)[0]);
  });
}

void find_norms(Rewriter& rewriter) {
  rewriter.apply({{"find norm", find_norm},
                  {"absorb scale or bias into norm", absorb_affine},
                  {"find softmax", find_softmax}});
}

}  // namespace unbent::passes
