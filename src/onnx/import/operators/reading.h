#pragma once

#include "onnx/import/operators/families.h"
#include "ops/expr.h"
#include "ops/inference.h"

// Checked ways to read a node. Each throws Error, with expected and found, for what does not fit.

namespace unbent::onnx {

using ops::counting;
using ops::dims_between;
using ops::Expr;
using ops::ExprOrNumber;
using ops::joined;
using ops::stack;
using ops::zero;

/// The most that a stride, a window or a like attribute may be, so that products of two cannot overflow.
inline constexpr int64_t kMaxExtent = INT32_MAX;

inline constexpr std::string_view kMicrosoft = "com.microsoft";

inline Expr input(const Context& c, size_t index) { return {c.b, c.input(index)}; }
Expr input(const Context& c, size_t index, int rank);
Expr input_of_rank_from(const Context& c, size_t index, int least_rank);
/// An input of one element, as rank 0.
Expr scalar_input(const Context& c, size_t index);
/// Integers of any width, as int64.
Expr index_input(const Context& c, size_t index);
/// The contents of an input, which must be `count` integers.
Dims sizes_input(const Context& c, size_t index, size_t count);
/// A list that older opsets keep in an attribute, and newer ones in an input. Empty if it is absent.
Dims sizes_of(const Context& c, std::string_view attribute, size_t index);

void expect_count(std::string_view what, size_t found, size_t expected);

/// A text attribute that is one of `options`, by default the first.
std::string_view choice(const Context& c, std::string_view name,
                        std::initializer_list<std::string_view> options);
/// An integer attribute from 1 to kMaxExtent.
int64_t positive(const Context& c, std::string_view name);
int64_t positive(const Context& c, std::string_view name, int64_t fallback);

/// List attributes as vectors.
Tensor integer_list(const Context& c, std::string_view name);
Tensor real_list(const Context& c, std::string_view name);
Tensor text_list(const Context& c, std::string_view name);

/// The attribute "axis", counted from the front.
int axis_of(const Context& c, int rank, int64_t fallback);
/// Counted from the front, in the given order, with none repeated.
std::vector<int> normal_axes(std::span<const int64_t> axes, int rank);
/// The attribute "axes", or else that input. Empty if both are absent.
std::vector<int64_t> listed_axes(const Context& c, size_t index);
/// The same, counted from the front.
std::vector<int> axes_of(const Context& c, size_t index, int rank);
/// The axes from `first` up to `end`.
std::vector<int> axes_between(int first, int end);

}  // namespace unbent::onnx
