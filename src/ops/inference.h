#pragma once

#include "ir/op.h"

// What the `infer` and `permuted` of many ops share. Each check throws Error.

namespace unbent::ops {

/// Past this, a sum of a few sizes could wrap.
inline constexpr int64_t kMaxAmount = int64_t{1} << 56;

/// Checks the rank, and that the sizes that are known do not overflow.
Fact tensor_fact(DType dtype, Dims shape);

inline int rank_of(const Fact& fact) { return static_cast<int>(fact.shape.size()); }

/// Exactly `count` inputs, none a sequence.
void expect_tensors(const Inference& in, size_t count);
void expect_tensor(const Fact& fact);
void expect_dtype(const Fact& fact, DType dtype, std::string_view what);
/// Neither strings nor, unless `allow_bool`, Bool.
void expect_numbers(const Fact& fact, bool allow_bool = false);
void expect_floats(const Fact& fact);
void expect_rank(const Fact& fact, int rank, std::string_view what);
void expect_axis(int axis, int rank);
/// In range, sorted and different.
void expect_axes(std::span<const int> axes, int rank);
void expect_permutation(std::span<const int> order, int rank);

/// Requires two sizes to be equal, and gives the simpler.
Dim agree(Inference& in, const Dim& expected, const Dim& found, std::string_view what);
/// Requires two sizes to broadcast, and gives the result.
Dim broadcast_size(Inference& in, const Dim& a, const Dim& b, int axis);
void require_not_negative(Inference& in, const Dim& size, std::string_view what);
/// Requires a number from `low` to `high`, inclusive.
void require_within(Inference& in, const Dim& number, const Dim& low, const Dim& high, std::string_view what);

/// The conditions of Slice and Expand along one axis of `size` elements.
Check slice_check(const Dim& size, const Dim& start, const Dim& count, const Dim& step);
Check expand_check(const Dim& size, const Dim& target);

/// `element`, if a tensor of `dtype` can have it among its contents: it is shallow enough to build on and,
/// for int32, does not wrap. Arithmetic on sizes is required not to; that on data must provably not.
std::optional<Dim> as_content(Inference& in, DType dtype, const Dim& element);

/// Where `axis` goes when a tensor is transposed by `order`.
int permuted_axis(std::span<const int> order, int axis);
/// Sorted.
std::vector<int> permuted_axes(std::span<const int> order, std::span<const int> axes);
Dims permuted_dims(std::span<const int> order, const Dims& dims);

Dims joined(Dims first, const Dims& second);

}  // namespace unbent::ops
