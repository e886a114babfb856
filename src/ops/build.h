#pragma once

#include "base/formula.h"
#include "ir/builder.h"
#include "ops/reduction.h"

// The convenient way to add primitives. Each function adds nothing where its result is its operand,
// takes negative axes, and throws Error for operands that do not fit.

namespace unbent::ops {

/// Counts a negative axis from the end; throws Error if it is out of range.
int normal_axis(int64_t axis, int rank);

/// Constants of rank 0.
Value* scalar(Builder& b, DType dtype, double value);
Value* integer(Builder& b, DType dtype, int64_t value);
/// A size as a tensor of rank 0 and any numeric dtype.
Value* size_value(Builder& b, const Dim& size, DType dtype = DType::I64);
/// The value of a numeric constant that is not empty and whose elements are all the same.
std::optional<double> uniform_value(const Value* value);

/// Element-wise, with NumPy's broadcasting. Constants of one element become literals.
Value* apply(Builder& b, Fn fn, const Values& operands);
/// With a literal of the dtype of `x` as the second operand.
Value* apply(Builder& b, Fn fn, Value* x, double literal);
/// With such a literal as the first operand.
Value* apply(Builder& b, Fn fn, double literal, Value* x);
/// Any formula, with NumPy's broadcasting.
Value* map(Builder& b, Formula formula, const Values& operands);
Value* cast(Builder& b, Value* x, DType dtype);
Value* iota(Builder& b, const Dim& count);

Value* reshape(Builder& b, Value* x, Dims shape);
/// Adds leading axes of size 1.
Value* with_rank(Builder& b, Value* x, int rank);
Value* unsqueeze(Builder& b, Value* x, int axis);
Value* squeeze(Builder& b, Value* x, int axis);
Value* transpose(Builder& b, Value* x, std::vector<int> order);
Value* move_axis(Builder& b, Value* x, int from, int to);
Value* slice(Builder& b, Value* x, int axis, const Dim& start, const Dim& count, const Dim& step = 1);
/// To exactly `shape`, which may have more axes.
Value* expand(Builder& b, Value* x, Dims shape);

/// Leaves out parts that are provably empty.
Value* concat(Builder& b, const Values& parts, int axis);
Value* pad(Builder& b, Value* x, Dims before, Dims after, Value* fill);
/// Takes indices of any integer dtype. A single index with known contents gives a view.
Value* gather(Builder& b, Value* x, Value* indices, int axis);

/// Keeps the reduced axes. No axes means no reduction.
Value* reduce(Builder& b, Reduction reduction, Value* x, std::vector<int> axes);
/// As NumPy's, vectors and unequal ranks included.
Value* matmul(Builder& b, Value* left, Value* right);

std::vector<int> inverse(std::span<const int> order);

}  // namespace unbent::ops
