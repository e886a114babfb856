#include "onnx/import/operators/reading.h"

#include <algorithm>

namespace unbent::onnx {
namespace {

/// Whether the node has the input that took the place of an attribute.
bool has_successor(const Context& c, std::string_view attribute, size_t index) {
  if (c.has_input(index) && c.has(attribute))
    fail("expected attribute '{}' or input {}, found both", attribute, index);
  return c.has_input(index);
}

}  // namespace

Expr input(const Context& c, size_t index, int rank) {
  const Expr x = input(c, index);
  if (x->rank() != rank) fail("input {} must have rank {}, but is {}", index, rank, to_string(x->fact));
  return x;
}

Expr input_of_rank_from(const Context& c, size_t index, int least_rank) {
  const Expr x = input(c, index);
  if (x->rank() < least_rank) {
    fail("input {} must have rank {} or more, but is {}", index, least_rank, to_string(x->fact));
  }
  return x;
}

Expr scalar_input(const Context& c, size_t index) {
  const Expr x = input(c, index);
  const Dim count = product(x->shape());
  c.b.require(equal(count, 1), "input {} must have one element, but has {}",
              {static_cast<int64_t>(index), count});
  return x.reshape({});
}

Expr index_input(const Context& c, size_t index) {
  const Expr x = input(c, index);
  if (!is_integer(x->dtype())) fail("input {} must hold integers, but is {}", index, to_string(x->fact));
  return x.to(DType::I64);
}

Dims sizes_input(const Context& c, size_t index, size_t count) {
  Dims sizes = c.sizes(index);
  expect_count(fmt::format("input {}", index), sizes.size(), count);
  return sizes;
}

Dims sizes_of(const Context& c, std::string_view attribute, size_t index) {
  if (!has_successor(c, attribute, index))
    return {c.integers(attribute).begin(), c.integers(attribute).end()};
  return c.sizes(index);
}

void expect_count(std::string_view what, size_t found, size_t expected) {
  if (found != expected) fail("{} must have {} values, but has {}", what, expected, found);
}

std::string_view choice(const Context& c, std::string_view name,
                        std::initializer_list<std::string_view> options) {
  const std::string_view found = c.text(name, *options.begin());
  std::string expected;
  for (const std::string_view option : options) {
    if (option == found) return option;
    expected.append(expected.empty() ? "" : ", ").append(option);
  }
  fail("attribute {} must be one of {}, but is '{}'", name, expected, found);
}

int64_t positive(const Context& c, std::string_view name) {
  const int64_t value = c.integer(name);
  if (value < 1 || value > kMaxExtent)
    fail("attribute {} must be from 1 to {}, but is {}", name, kMaxExtent, value);
  return value;
}

int64_t positive(const Context& c, std::string_view name, int64_t fallback) {
  return c.has(name) ? positive(c, name) : fallback;
}

Tensor integer_list(const Context& c, std::string_view name) {
  return Tensor::of({std::ssize(c.integers(name))}, c.integers(name));
}

Tensor real_list(const Context& c, std::string_view name) {
  return Tensor::of({std::ssize(c.reals(name))}, c.reals(name));
}

Tensor text_list(const Context& c, std::string_view name) {
  return Tensor::of_strings({std::ssize(c.texts(name))}, {c.texts(name).begin(), c.texts(name).end()});
}

int axis_of(const Context& c, int rank, int64_t fallback) {
  return ops::normal_axis(c.integer("axis", fallback), rank);
}

std::vector<int> normal_axes(std::span<const int64_t> axes, int rank) {
  std::vector<int> result;
  for (const int64_t axis : axes) {
    const int normal = ops::normal_axis(axis, rank);
    if (std::count(result.begin(), result.end(), normal) > 0) fail("axis {} is listed twice", axis);
    result.push_back(normal);
  }
  return result;
}

std::vector<int64_t> listed_axes(const Context& c, size_t index) {
  return has_successor(c, "axes", index) ? c.concrete_integers(index) : c.integers("axes");
}

std::vector<int> axes_of(const Context& c, size_t index, int rank) {
  return normal_axes(listed_axes(c, index), rank);
}

std::vector<int> axes_between(int first, int end) {
  std::vector<int> axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace unbent::onnx
