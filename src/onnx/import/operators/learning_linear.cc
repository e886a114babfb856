// Linear models and support vector machines of the domain ai.onnx.ml.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/elements.h"
#include "onnx/import/operators/learning.h"
#include "ops/coupling.h"

namespace unbent::onnx {
namespace {

Expr constant(const Context& c, const Tensor& tensor) { return {c.b, c.b.constant(tensor)}; }

/// A list of reals as a matrix of so many rows, which are not empty.
Tensor matrix(const Context& c, std::string_view name, int64_t rows) {
  const Tensor list = real_list(c, name);
  if (list.count() == 0 || list.count() % rows != 0)
    fail("{} must have a positive multiple of {} values, but has {}", name, rows, list.count());
  return list.reshaped({rows, list.count() / rows});
}

Expr vector_of(const Context& c, std::string_view name, int64_t count) {
  expect_count(name, c.reals(name).size(), count);
  return reals(c, name);
}

Expr features_for(const Context& c, const Tensor& vectors) {
  const Expr x = feature_rows(c);
  c.b.require(equal(x->dim(1), vectors.shape()[1]), "expected {} features, found {}",
              {vectors.shape()[1], x->dim(1)});
  return x;
}

/// Of each row of features with each of the vectors.
Expr dot_products(const Context& c, const Tensor& vectors) {
  return features_for(c, vectors).matmul(constant(c, vectors).transpose({1, 0}));
}

Expr linear_scores(const Context& c, int64_t columns) {
  const Expr sums = dot_products(c, matrix(c, "coefficients", columns));
  return c.reals("intercepts").empty() ? sums : sums + vector_of(c, "intercepts", columns);
}

void linear_regressor(Context& c) {
  c.set_output(regressed(linear_scores(c, positive(c, "targets", 1)), transform_of(c)));
}

void linear_classifier(Context& c) {
  const Tensor labels = class_labels(c, "classlabels_ints");
  const bool has_one_score = labels.count() == 2 && c.reals("intercepts").size() == 1;
  const Expr scores = linear_scores(c, has_one_score ? 1 : labels.count());
  if (has_one_score)
    return c.set_outputs({either_label(labels, scores > 0), both_classes(scores, true, transform_of(c))});
  c.set_outputs({best_label(labels, scores), regressed(scores, transform_of(c))});
}

/// exp(-gamma |x - v|^2), with the square expanded so that most of the work is a product. Its terms cancel,
/// so the origin moves to the vectors' mean, and float64 takes over where they are still large.
Expr radial_basis(const Context& c, const Tensor& vectors, double gamma) {
  constexpr double kLargestInFloat32 = 16;
  const int64_t count = vectors.shape()[0];
  const int64_t width = vectors.shape()[1];
  std::vector<double> elements = to_reals(vectors);
  std::vector<double> mean(width);
  for (int64_t i = 0; i < count * width; ++i) mean[i % width] += elements[i] / static_cast<double>(count);
  for (double& each : mean) each = round_to(DType::F32, each);
  std::vector<double> offsets(count);
  for (int64_t i = 0; i < count * width; ++i) {
    const double centred = elements[i] - mean[i % width];
    offsets[i / width] -= gamma * centred * centred;
    elements[i] = 2 * gamma * centred;
  }
  const DType dtype = std::ranges::min(offsets) < -kLargestInFloat32 ? DType::F64 : DType::F32;
  const Expr x = features_for(c, vectors).to(dtype) - constant(c, from_reals(dtype, {width}, mean));
  const Expr products = x.matmul(constant(c, from_reals(dtype, {count, width}, elements)).transpose({1, 0}));
  const Expr exponents =
      products + constant(c, from_reals(dtype, {count}, offsets)) - (x * x).sum({1}) * gamma;
  return exponents.to(DType::F32).apply(Fn::Exp);
}

/// The kernel function of each row of features and each support vector.
Expr similarities(const Context& c, int64_t count) {
  const Tensor vectors = matrix(c, "support_vectors", count);
  const std::string_view kernel = choice(c, "kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  if (kernel == "LINEAR") return dot_products(c, vectors);
  const std::vector<float>& parameters = c.reals("kernel_params");
  expect_count("kernel_params", parameters.size(), 3);
  const double gamma = parameters[0];
  if (kernel == "RBF") return radial_basis(c, vectors, gamma);
  const Expr scaled = dot_products(c, vectors) * gamma + double{parameters[1]};
  if (kernel == "SIGMOID") return scaled.apply(Fn::Tanh);
  const double degree = parameters[2];
  return degree == 2   ? scaled * scaled
         : degree == 3 ? scaled * scaled * scaled
                       : combine(Fn::Pow, scaled, degree);
}

/// A machine with no support vectors is a linear model, and has one intercept.
Expr linear_machine(const Context& c, int64_t columns) {
  if (c.reals("rho").empty()) fail("rho must have a value");
  return dot_products(c, matrix(c, "coefficients", columns)) + double{c.reals("rho")[0]};
}

void svm_regressor(Context& c) {
  const auto weighted = [&](int64_t count) {
    return similarities(c, count).matmul(vector_of(c, "coefficients", count).unsqueeze(1)) +
           vector_of(c, "rho", 1);
  };
  const Expr scores =
      c.integer("n_supports", 0) == 0 ? linear_machine(c, 1) : weighted(positive(c, "n_supports"));
  c.set_output(c.flag("one_class") ? where(scores > 0, ExprOrNumber(1).beside(scores), -1) : scores);
}

/// Each class meets each other in a contest. A side is one class's part in one: class i has the sides from
/// i * (classes - 1) on, in the order of its rivals. Contests go (0, 1), (0, 2) and so on.
struct Contests {
  explicit Contests(int64_t classes) : of_side(classes * (classes - 1)), is_first(of_side.size()) {
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) {
        first_sides.push_back(i * (classes - 1) + j - 1);
        second_sides.push_back(j * (classes - 1) + i);
        of_side[first_sides.back()] = of_side[second_sides.back()] = count++;
        is_first[first_sides.back()] = 1;
      }
    }
  }

  int64_t count = 0;
  Shape first_sides;
  Shape second_sides;
  Shape of_side;
  Shape is_first;
};

Expr listed(const Context& c, const Shape& numbers) {
  return constant(c, Tensor::of({std::ssize(numbers)}, numbers));
}

/// By how much the first class wins each contest.
Expr margins_of(const Context& c, const Contests& contests, const Shape& sizes) {
  const int64_t rivals = std::ssize(sizes) - 1;
  const int64_t count = std::reduce(sizes.begin(), sizes.end());
  const Expr similar = similarities(c, count);
  const Expr weights =
      vector_of(c, "coefficients", rivals * count).reshape({rivals, count}).transpose({1, 0});
  if (rivals == 1) return similar.matmul(weights) + reals(c, "rho");
  Values parts;
  int64_t first = 0;
  for (const int64_t size : sizes) {
    parts.push_back(similar.slice(1, first, size).matmul(weights.slice(0, first, size)));
    first += size;
  }
  const Expr sides = similar.with(ops::concat(c.b, parts, 1));
  return sides.gather(listed(c, contests.first_sides), 1) +
         sides.gather(listed(c, contests.second_sides), 1) + reals(c, "rho");
}

/// How many contests each class wins. The classes lie outermost, so that all work runs along the rows.
Expr wins_of(const Context& c, const Contests& contests, const Expr& margins, int64_t classes) {
  const Expr first_wins =
      (margins.transpose({1, 0}) > 0).to(DType::F32).gather(listed(c, contests.of_side), 0);
  const Expr is_first = listed(c, contests.is_first).to(DType::F32).unsqueeze(1);
  const Expr wins =
      equals(first_wins, is_first).to(DType::F32).reshape({classes, classes - 1, margins->dim(0)});
  return wins.sum({1}).squeeze(1).transpose({1, 0});
}

void svm_classifier(Context& c) {
  const Tensor labels = class_labels(c, "classlabels_ints");
  const int64_t classes = labels.count();
  const Transform transform = transform_of(c);
  const Shape& sizes = c.integers("vectors_per_class");
  if (std::ranges::all_of(sizes, [](int64_t size) { return size == 0; })) {
    const Expr scores = linear_machine(c, classes);
    return c.set_outputs({best_label(labels, scores), regressed(scores, transform)});
  }
  if (classes < 2) fail("expected 2 classes or more, found {}", classes);
  expect_count("vectors_per_class", sizes.size(), classes);
  for (const int64_t size : sizes) {
    if (size < 0 || size > kMaxExtent)
      fail("a class must have from 0 to {} vectors, but has {}", kMaxExtent, size);
  }
  expect_count("rho", c.reals("rho").size(), classes * (classes - 1) / 2);
  const Contests contests(classes);
  const Expr margins = margins_of(c, contests, sizes);
  c.set_output(0, classes == 2 ? either_label(labels, !(margins > 0))
                               : best_label(labels, wins_of(c, contests, margins, classes)));
  if (c.reals("prob_a").empty() && c.reals("prob_b").empty()) {
    return c.set_output(1, classes == 2 ? both_classes(margins, transform != Transform::None, transform)
                                        : transformed(margins, transform));
  }
  constexpr double kLeastChance = 1e-7;
  const Expr odds = margins * vector_of(c, "prob_a", contests.count) + vector_of(c, "prob_b", contests.count);
  const Expr chances = clamp((-odds).apply(Fn::Sigmoid), kLeastChance, 1 - kLeastChance);
  c.set_output(1, transformed(chances.with(c.b.add(ops::CouplePairs(classes), {chances})), transform));
}

constexpr Operator kTable[] = {
    {"LinearClassifier",
     linear_classifier,
     {1, "classlabels_ints classlabels_strings coefficients intercepts post_transform"},
     1,
     kLearning},
    {"LinearRegressor",
     linear_regressor,
     {1, "coefficients intercepts post_transform targets"},
     1,
     kLearning},
    {"SVMClassifier",
     svm_classifier,
     {1,
      "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a "
      "prob_b rho support_vectors vectors_per_class"},
     1,
     kLearning},
    {"SVMRegressor",
     svm_regressor,
     {1, "coefficients kernel_params kernel_type n_supports one_class rho support_vectors"},
     1,
     kLearning},
};

}  // namespace

Operators learning_linear_operators() { return kTable; }

}  // namespace unbent::onnx
