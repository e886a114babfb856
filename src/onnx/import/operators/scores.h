#pragma once

#include "onnx/import/operators/reading.h"
#include "ops/movement.h"
#include "ops/norms.h"

// The ops that choose among scores [rows, candidates], along the second axis.

namespace unbent::onnx {

inline Expr truth_of(Builder& b, const Dim& condition) {
  return {b, b.size_tensor({condition}, {}, DType::Bool)};
}

inline Expr softmax(const Expr& scores, bool logarithm = false) {
  return scores.with(scores.builder().add(ops::Softmax(1, logarithm), {scores}));
}

inline Expr taken(const Expr& x, const Expr& indices) {
  return x.with(x.builder().add(ops::GatherElements(1), {x, indices}));
}

inline Expr scattered(const Expr& x, const Expr& indices, const Expr& updates,
                      ops::Reduction reduction = ops::Reduction::None) {
  return x.with(x.builder().add(ops::ScatterElements(1, reduction), {x, indices, updates}));
}

struct Ranked {
  Expr values;
  Expr indices;
};

/// The first of equals comes first.
inline Ranked ranked(const Expr& x, const Dim& count, bool largest = true) {
  const Values best = x.builder().add_all(std::make_shared<ops::TopK>(1, count, largest), {x});
  return {x.with(best[0]), x.with(best[1])};
}

}  // namespace unbent::onnx
