#pragma once

#include "onnx/import/operators/reading.h"

// What the models of classical machine learning share. Scores are [rows, columns]. Where the standard is
// silent, which is mostly on two classes, they follow ONNX Runtime: converters are checked against it.

namespace unbent::onnx {

inline constexpr std::string_view kLearning = "ai.onnx.ml";

/// In the order of TreeEnsemble's numbers.
enum class Transform : uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

/// List attributes as constant vectors.
inline Expr reals(const Context& c, std::string_view name) { return {c.b, c.b.constant(real_list(c, name))}; }
inline Expr integers(const Context& c, std::string_view name) {
  return {c.b, c.b.constant(integer_list(c, name))};
}

/// The first input as [rows, features] of this dtype. A vector is one row.
Expr feature_rows(const Context& c, DType dtype = DType::F32);

/// The attribute post_transform.
Transform transform_of(const Context& c);
Expr transformed(const Expr& scores, Transform transform);
/// A single column takes no transform but Probit.
Expr regressed(const Expr& scores, Transform transform);

/// The scores of two classes from those of the second, which are probabilities or else margins.
Expr both_classes(const Expr& second, bool is_probability, Transform transform);

/// From classlabels_strings or else the attribute `numbers`. There is at least one.
Tensor class_labels(const Context& c, std::string_view numbers);
/// The label of each row's first highest score.
Expr best_label(const Tensor& labels, const Expr& scores);
/// Of two labels, the second where a column of Bool is true.
Expr either_label(const Tensor& labels, const Expr& is_second);

}  // namespace unbent::onnx
