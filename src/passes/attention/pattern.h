#pragma once

#include "base/formula.h"
#include "ir/builder.h"
#include "ops/attention.h"

// An attention on its way from a graph's spelling to one ops::Attention.

namespace unbent::passes::attention {

/// A Map that is one function, with its literals as constants.
struct Applied {
  Fn fn;
  Values operands;
};
std::optional<Applied> applied(Builder& b, const Value* value);

/// Reshapes split and merge an attention's leading axes. This is the split that refines all of them.
class BatchAxes {
 public:
  explicit BatchAxes(Dims sizes) : sizes_(std::move(sizes)) {}

  const Dims& sizes() const { return sizes_; }

  /// Takes in another split of the same batch; false if neither refines the other.
  bool adopt(const Dims& frame);

  /// For an adopted split: how many of the finest axes its first 0, 1, ... axes cover.
  std::vector<size_t> borders(const Dims& frame) const;

  /// Matrices that broadcast to the leading axes `frame`, as a view that broadcasts to the finest.
  Value* refine(Builder& b, Value* matrices, const Dims& frame) const;

 private:
  Dims sizes_;
};

/// `value` transposed by `order`, whose leading axes broadcast to `frame`.
struct Matrices {
  /// The last two axes of `value`, swapped or not.
  static Matrices of(Value* value, Dims frame, bool swapped = false);

  /// Another operand of the element-wise step that makes this one.
  Matrices beside(Value* operand) const { return {operand, order, frame}; }
  /// Whether each of its matrices is one element.
  bool is_scalar() const;
  /// Moves to the input of a Transpose, or of a Reshape of the leading axes alone.
  bool look_through_view(BatchAxes& axes);
  Value* build(Builder& b, const BatchAxes& axes) const;

  Value* value = nullptr;
  std::vector<int> order;
  Dims frame;
};

Dims leading_axes(const Value* value);

struct Pattern {
  struct Factor {
    Matrices term;
    bool divides = false;
  };

  struct Bias {
    Matrices term;
    bool replaces = false;
  };

  /// If `step` multiplies or divides `of.value`'s operand `kept` by one number for each matrix,
  /// makes that number part of the scale.
  bool take_factor(const Applied& step, size_t kept, const Matrices& of);

  BatchAxes axes;
  Dim queries, keys, width, value_width;
  Matrices q, k, v;
  /// The scale is `gain` times the factors.
  double gain = 1;
  std::vector<Factor> factors;
  std::vector<Bias> biases;
  ops::Attention op;
  /// The result is [..., value width, queries].
  bool swapped = false;
};

/// The end of a search that started at a MatMul. With no `softmax`, there is nothing like attention.
struct Match {
  const Node* softmax = nullptr;
  std::optional<Pattern> pattern;
  /// Why there is no pattern.
  std::string reason;
};

/// Looks for the attention whose second product is `product`.
Match match(Builder& b, const Node& product);

/// The pattern of an ops::Attention whose axes are in their plain order.
Pattern pattern_of(const Node& attention);

/// Takes scales, norms, repeats and causal masks out of the operands and into the op.
void simplify(Builder& b, Pattern& pattern);

/// A bias that is `fill` where key > query + offset, and zero elsewhere.
struct Triangle {
  Dim offset;
  double fill = 0;
};

/// What a bias of matrices with these sizes holds, if it provably is such a triangle or all zero.
std::optional<Triangle> find_triangle(Builder& b, const Matrices& bias, const Dim& queries, const Dim& keys);

}  // namespace unbent::passes::attention
