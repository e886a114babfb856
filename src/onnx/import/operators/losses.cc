#include "onnx/import/operators/reading.h"
#include "ops/movement.h"
#include "ops/norms.h"

namespace unbent::onnx {
namespace {

Expr likelihood_loss(const Context& c, const Expr& log_probabilities) {
  const Expr target = index_input(c, 1);
  const Expr ignored =
      c.has("ignore_index") ? equals(target, c.integer("ignore_index")) : zero(c.b, DType::Bool);
  const Expr label = where(ignored, 0, target);
  const Expr picked =
      label.with(c.b.add(ops::GatherElements(1), {log_probabilities, label.unsqueeze(1)})).squeeze(1);
  const Expr weight =
      c.has_input(2) ? input(c, 2, 1).widened().gather(label, 0) : ExprOrNumber(1).beside(picked);
  const Expr losses = where(ignored, 0, -picked * weight);
  const std::string_view reduction = choice(c, "reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const auto total = [&](const Expr& x) {
    return x.expand(losses->shape()).sum(axes_between(0, losses->rank())).reshape({});
  };
  return reduction == "sum" ? total(losses) : total(losses) / total(where(ignored, 0, weight));
}

void negative_log_likelihood(Context& c) {
  c.set_output(likelihood_loss(c, input_of_rank_from(c, 0, 2).widened()).to(c.input(0)->dtype()));
}

void softmax_cross_entropy(Context& c) {
  const Expr x = input_of_rank_from(c, 0, 2);
  const Expr log_probabilities = x.with(c.b.add(ops::Softmax(1, true), {x.widened()}));
  c.set_outputs({likelihood_loss(c, log_probabilities).to(x->dtype()), log_probabilities.to(x->dtype())});
}

constexpr Operator kTable[] = {
    {"NegativeLogLikelihoodLoss", negative_log_likelihood, {3, "ignore_index reduction"}},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy, {3, "ignore_index reduction"}},
};

}  // namespace

Operators loss_operators() { return kTable; }

}  // namespace unbent::onnx
