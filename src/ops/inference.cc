#include "ops/inference.h"

#include <algorithm>

#include "base/shape.h"

namespace unbent::ops {
namespace {

constexpr int kMaxContentDepth = 200;

std::string axes_text(std::span<const int> axes) {
  return to_string(Extents(Shape(axes.begin(), axes.end())));
}

/// `budget` bounds the work, since an expression may share its parts.
bool is_made_of_sizes(const Dim& dim, int& budget) {
  if (--budget < 0) return false;
  if (dim.is_constant()) return true;
  if (dim.kind() == Dim::Kind::Symbol) return dim.bounds().low >= 0;
  return std::ranges::all_of(dim.operands(), [&](const Dim& part) { return is_made_of_sizes(part, budget); });
}

}  // namespace

Fact tensor_fact(DType dtype, Dims shape) {
  if (shape.size() > kMaxRank) fail("rank {} is past the limit of {}", shape.size(), kMaxRank);
  Shape known;
  for (const Dim& size : shape) known.push_back(size.is_constant() ? size.value() : 1);
  checked_count(known);
  return {.dtype = dtype, .shape = std::move(shape)};
}

void expect_tensors(const Inference& in, size_t count) {
  if (in.size() != count) fail("expected {} inputs, found {}", count, in.size());
  for (size_t i = 0; i < count; ++i) expect_tensor(in[i]);
}

void expect_tensor(const Fact& fact) {
  if (fact.elements) fail("expected a tensor, found a sequence");
}

void expect_dtype(const Fact& fact, DType dtype, std::string_view what) {
  if (fact.dtype != dtype) fail("expected {} for {}, found {}", dtype, what, fact.dtype);
}

void expect_numbers(const Fact& fact, bool allow_bool) {
  if (fact.dtype == DType::String || (fact.dtype == DType::Bool && !allow_bool)) {
    fail("expected numbers, found {}", to_string(fact));
  }
}

void expect_floats(const Fact& fact) {
  if (!is_float(fact.dtype)) fail("expected floats, found {}", to_string(fact));
}

void expect_rank(const Fact& fact, int rank, std::string_view what) {
  if (rank_of(fact) != rank) fail("expected rank {} for {}, found {}", rank, what, to_string(fact));
}

void expect_axis(int axis, int rank) {
  if (axis < 0 || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
}

void expect_axes(std::span<const int> axes, int rank) {
  for (const int axis : axes) expect_axis(axis, rank);
  if (std::ranges::adjacent_find(axes, std::greater_equal{}) != axes.end()) {
    fail("expected different axes in rising order, found {}", axes_text(axes));
  }
}

void expect_permutation(std::span<const int> order, int rank) {
  bool valid = std::ssize(order) == rank;
  for (int axis = 0; valid && axis < rank; ++axis) valid = std::ranges::find(order, axis) != order.end();
  if (!valid) fail("expected a permutation of {} axes, found {}", rank, axes_text(order));
}

Dim agree(Inference& in, const Dim& expected, const Dim& found, std::string_view what) {
  if (expected == found) return expected;
  in.require(equal(expected, found), fmt::format("expected {{}} for {}, found {{}}", what),
             {expected, found});
  return found.is_constant() ? found : expected;
}

Dim broadcast_size(Inference& in, const Dim& a, const Dim& b, int axis) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  in.require(broadcasts(a, b),
             fmt::format("expected sizes that broadcast on axis {}, found {{}} and {{}}", axis), {a, b});
  return broadcast(a, b);
}

void require_not_negative(Inference& in, const Dim& size, std::string_view what) {
  if (size.bounds().low >= 0) return;
  in.require(less_equal(0, size), fmt::format("expected 0 or more for {}, found {{}}", what), {size});
}

void require_within(Inference& in, const Dim& number, const Dim& low, const Dim& high,
                    std::string_view what) {
  const Dim within = both(less_equal(low, number), less_equal(number, high));
  if (within == 1) return;
  in.require(within, fmt::format("expected {{}} to {{}} for {}, found {{}}", what), {low, high, number});
}

Check slice_check(const Dim& size, const Dim& start, const Dim& count, const Dim& step) {
  // Dividing the room by the step cannot overflow, as multiplying the count by it could.
  const Dim steps = step.bounds().low > 0 ? floor_div(size - 1 - start, step)
                                          : trunc_div(select(less(0, step), size - 1 - start, -start), step);
  const Dim starts_inside = both(less_equal(0, start), less(start, size));
  const Dim inside =
      count == 1 && step.bounds().low > 0 ? starts_inside : both(starts_inside, less_equal(count, steps + 1));
  return {both(less_equal(0, count), either(equal(count, 0), inside)),
          "expected a slice within a size of {}, found {} elements from {} in steps of {}",
          {size, count, start, step}};
}

Check expand_check(const Dim& size, const Dim& target) {
  return {either(equal(size, 1), equal(size, target)),
          "expected a size of 1 or {} to expand, found {}",
          {target, size}};
}

std::optional<Dim> as_content(Inference& in, DType dtype, const Dim& element) {
  if (element.depth() > kMaxContentDepth) return std::nullopt;
  if (dtype != DType::I32) return element;
  if (element.is_constant()) return static_cast<int32_t>(element.value());
  if (element.bounds().low >= INT32_MIN && element.bounds().high <= INT32_MAX) return element;
  int budget = kMaxContentDepth;
  if (!is_made_of_sizes(element, budget)) return std::nullopt;
  require_within(in, element, INT32_MIN, INT32_MAX, "a size held as int32");
  return element;
}

int permuted_axis(std::span<const int> order, int axis) {
  return static_cast<int>(std::ranges::find(order, axis) - order.begin());
}

std::vector<int> permuted_axes(std::span<const int> order, std::span<const int> axes) {
  std::vector<int> result;
  for (int axis = 0; axis < std::ssize(order); ++axis) {
    if (std::ranges::find(axes, order[axis]) != axes.end()) result.push_back(axis);
  }
  return result;
}

Dims permuted_dims(std::span<const int> order, const Dims& dims) {
  Dims result;
  for (const int axis : order) result.push_back(dims.at(axis));
  return result;
}

Dims joined(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace unbent::ops
