#include "onnx/import/operators/learning.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/norms.h"

namespace unbent::onnx {
namespace {

Expr softmax(const Expr& x) { return x.with(x.builder().add(ops::Softmax(1), {x})); }

/// By Winitzki's approximation of the inverse error function, as in ONNX's reference.
Expr probit(const Expr& p) {
  constexpr double kA = 0.147;
  const Expr x = 2.0 * p - 1.0;
  const Expr log = ((1.0 - x) * (1.0 + x)).apply(Fn::Log);
  const Expr half = 2 / (std::numbers::pi * kA) + 0.5 * log;
  const Expr root = (half * half - log / kA).apply(Fn::Sqrt);
  // The second form would cancel near a probability of one half.
  const Expr square = where(half > 0.0, log / -kA / (root + half), root - half);
  return x.apply(Fn::Sign) * (2.0 * square).apply(Fn::Sqrt);
}

}  // namespace

Expr feature_rows(const Context& c, DType dtype) {
  const Expr x = c.input(0)->rank() == 1 ? input(c, 0).with_rank(2) : input(c, 0, 2);
  ops::expect_numbers(x->fact);
  return x.to(dtype);
}

Transform transform_of(const Context& c) {
  const std::initializer_list<std::string_view> names = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO",
                                                         "PROBIT"};
  return static_cast<Transform>(std::ranges::find(names, choice(c, "post_transform", names)) - names.begin());
}

Expr transformed(const Expr& scores, Transform transform) {
  switch (transform) {
    case Transform::Softmax:
      return softmax(scores);
    case Transform::Logistic:
      return scores.apply(Fn::Sigmoid);
    case Transform::SoftmaxZero:
      return where(equals(scores, 0), 0, softmax(where(equals(scores, 0), -HUGE_VAL, scores)));
    case Transform::Probit:
      return probit(scores);
    default:
      return scores;
  }
}

Expr regressed(const Expr& scores, Transform transform) {
  return scores->dim(1) == Dim(1) && transform != Transform::Probit ? scores : transformed(scores, transform);
}

Expr both_classes(const Expr& second, bool is_probability, Transform transform) {
  const bool is_logistic = transform == Transform::Logistic;
  const Expr first = is_probability && !is_logistic ? 1.0 - second : -second;
  const Expr both = second.with(ops::concat(second.builder(), {first, second}, 1));
  return is_logistic || transform == Transform::Probit ? transformed(both, transform) : both;
}

Tensor class_labels(const Context& c, std::string_view numbers) {
  if (c.texts("classlabels_strings").empty() == c.integers(numbers).empty())
    fail("expected labels in either attribute classlabels_strings or {}", numbers);
  return c.integers(numbers).empty() ? text_list(c, "classlabels_strings") : integer_list(c, numbers);
}

Expr best_label(const Tensor& labels, const Expr& scores) {
  Builder& b = scores.builder();
  const Values best = b.add_all(std::make_shared<ops::ArgReduce>(ops::Reduction::Max, 1), {scores});
  return Expr(b, b.constant(labels)).gather(scores.with(best[1]).squeeze(1), 0);
}

Expr either_label(const Tensor& labels, const Expr& is_second) {
  expect_count("the list of labels", labels.count(), 2);
  return is_second.with(is_second.builder().constant(labels)).gather(is_second.to(DType::I64).squeeze(1), 0);
}

}  // namespace unbent::onnx
