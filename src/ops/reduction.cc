#include "ops/reduction.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "ir/storable.h"
#include "ops/build.h"
#include "ops/inference.h"
#include "ops/wide.h"

namespace unbent::ops {
namespace {

/// A shape seen as rows that run along some of its axes.
class Rows {
 public:
  Rows(const Shape& shape, std::span<const int> axes) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (std::ranges::find(axes, axis) != axes.end()) {
        length *= shape[axis];
      } else {
        count *= shape[axis];
        order_.push_back(axis);
      }
    }
    order_.insert(order_.end(), axes.begin(), axes.end());
  }

  /// Dense, row after row.
  Tensor split(const Tensor& tensor, DType dtype) const {
    return converted(tensor.transposed(order_), dtype);
  }

  /// The tensor of `shape` that has these rows.
  Tensor merge(const Tensor& rows, DType dtype, const Shape& shape) const {
    Shape moved;
    for (const int axis : order_) moved.push_back(shape[axis]);
    return converted(rows.reshaped(std::move(moved)).transposed(inverse(order_)), dtype);
  }

  int64_t count = 1;
  int64_t length = 1;

 private:
  std::vector<int> order_;
};

template <class T>
bool is_more_extreme(Reduction reduction, T a, T b) {
  return is_larger(a, b) ? reduction == Reduction::Max || is_nan(a) : reduction == Reduction::Min && a < b;
}

/// Folds `element` into `total`, the contents so far; false if that cannot be done symbolically.
bool accumulate(Inference& in, Reduction reduction, std::optional<Dim>& total, const Dim& element) {
  if (!as_content(in, DType::I64, element)) return false;
  const Dim next = !total                            ? element
                   : reduction == Reduction::Sum     ? *total + element
                   : reduction == Reduction::Product ? *total * element
                   : reduction == Reduction::Max     ? max(*total, element)
                                                     : min(*total, element);
  total = as_content(in, in[0].dtype, next);
  return total.has_value();
}

/// The row-major positions of the input's elements, row after row.
std::vector<int64_t> positions_by_row(const Shape& shape, const Rows& rows) {
  std::vector<int64_t> positions(count_of(shape));
  std::iota(positions.begin(), positions.end(), 0);
  return to_integers(rows.split(Tensor::of(shape, positions), DType::I64));
}

bool has_symbolic_rows(const Fact& fact, Reduction reduction) {
  if (!fact.contents || fact.contents->empty() || reduction == Reduction::Mean) return false;
  return fact.dtype != DType::Bool || reduction != Reduction::Sum;
}

std::optional<Dims> reduced_contents(Inference& in, const Reduce& op) {
  if (!has_symbolic_rows(in[0], op.reduction)) return std::nullopt;
  const Shape shape = constants_of(in[0].shape).value();
  const Rows rows(shape, op.axes);
  const std::vector<int64_t> positions = positions_by_row(shape, rows);
  Dims contents;
  for (int64_t row = 0; row < rows.count; ++row) {
    std::optional<Dim> total;
    for (const int64_t position : std::span(positions).subspan(row * rows.length, rows.length)) {
      if (!accumulate(in, op.reduction, total, in[0].contents->at(position))) return std::nullopt;
    }
    contents.push_back(total.value());
  }
  return contents;
}

std::optional<Dims> scanned_contents(Inference& in, const PrefixScan& op) {
  if (!has_symbolic_rows(in[0], op.reduction)) return std::nullopt;
  const Shape shape = constants_of(in[0].shape).value();
  const Rows rows(shape, std::array{op.axis});
  std::vector<int64_t> positions = positions_by_row(shape, rows);
  if (op.reverse) std::ranges::reverse(positions);
  Dims contents(positions.size());
  for (int64_t row = 0; row < rows.count; ++row) {
    std::optional<Dim> total = neutral<int64_t>(op.reduction, DType::I64);
    for (const int64_t position : std::span(positions).subspan(row * rows.length, rows.length)) {
      const Dim before = total.value();
      if (!accumulate(in, op.reduction, total, in[0].contents->at(position))) return std::nullopt;
      contents[position] = op.exclusive ? before : total.value();
    }
  }
  return contents;
}

/// The facts of values picked along an axis, and of their indices.
Facts picks(const Fact& input, int axis, const Dim& count) {
  Dims shape = input.shape;
  shape[axis] = count;
  return {tensor_fact(input.dtype, shape), tensor_fact(DType::I64, shape)};
}

/// Evaluates such an op. `pick(row, length, indices)` writes the indices for one row.
template <class Pick>
std::vector<Datum> pick_along(const Evaluation& call, int axis, const Pick& pick) {
  const Tensor& x = call.tensor(0);
  const Shape shape = call.shape();
  if (checked_count(shape) == 0) return {call.allocate(0), call.allocate(1)};
  const Rows rows(x.shape(), std::array{axis});
  const int64_t count = shape[axis];
  const Tensor indices(DType::I64, shape);
  const Tensor values = with_wide_type(x.dtype(), [&]<class T>(T) {
    const Tensor wide = rows.split(x, dtype_of<T>());
    Tensor picked(wide.dtype(), shape);
    WorkMeter meter;
    for (int64_t row = 0; row < rows.count; ++row) {
      meter.add(rows.length);
      const T* elements = wide.data<T>() + row * rows.length;
      int64_t* chosen = indices.data<int64_t>() + row * count;
      pick(elements, rows.length, chosen);
      for_each_polled(0, count, [&](int64_t i) { picked.data<T>()[row * count + i] = elements[chosen[i]]; });
    }
    return picked;
  });
  return {rows.merge(values, x.dtype(), shape), rows.merge(indices, DType::I64, shape)};
}

}  // namespace

Facts Reduce::infer(Inference& in) const {
  UNBENT_CHECK(reduction != Reduction::None);
  expect_tensors(in, 1);
  expect_numbers(in[0], true);
  expect_axes(axes, rank_of(in[0]));
  Dims shape = in[0].shape;
  for (const int axis : axes) shape[axis] = 1;
  Fact fact = tensor_fact(in[0].dtype, std::move(shape));
  fact.contents = reduced_contents(in, *this);
  return {std::move(fact)};
}

std::vector<Datum> Reduce::evaluate(const Evaluation& call) const {
  const Tensor& x = call.tensor(0);
  const Rows rows(x.shape(), axes);
  return {with_wide_type(x.dtype(), [&]<class T>(T) {
    const Tensor wide = rows.split(x, dtype_of<T>());
    const Tensor out(wide.dtype(), call.shape());
    const T* element = wide.data<T>();
    WorkMeter meter;
    for (int64_t row = 0; row < rows.count; ++row) {
      meter.add(1 + rows.length);
      T total = neutral<T>(reduction, x.dtype());
      for_each_polled(0, rows.length, [&](int64_t /*i*/) { total = combine(reduction, total, *element++); });
      const bool divides = reduction == Reduction::Mean && (rows.length > 0 || std::is_floating_point_v<T>);
      out.data<T>()[row] = divides ? total / static_cast<T>(rows.length) : total;
    }
    return converted(out, x.dtype());
  })};
}

int Reduce::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const {
  return std::ranges::binary_search(axes, output_axis) ? kMixed : output_axis;
}

OpPtr Reduce::permuted(const Values& /*inputs*/, std::span<const int> order) const {
  return std::make_shared<Reduce>(reduction, permuted_axes(order, axes));
}

Facts ArgReduce::infer(Inference& in) const {
  UNBENT_CHECK(reduction == Reduction::Max || reduction == Reduction::Min);
  expect_tensors(in, 1);
  expect_numbers(in[0], true);
  expect_axis(axis, rank_of(in[0]));
  in.require(less(0, in[0].shape[axis]), "expected at least one element to choose from, found none");
  return picks(in[0], axis, 1);
}

std::vector<Datum> ArgReduce::evaluate(const Evaluation& call) const {
  return pick_along(call, axis, [&](const auto* row, int64_t length, int64_t* best) {
    *best = 0;
    for_each_polled(1, length, [&](int64_t i) {
      const bool wins = last ? !is_more_extreme(reduction, row[*best], row[i])
                             : is_more_extreme(reduction, row[i], row[*best]);
      if (wins) *best = i;
    });
  });
}

int ArgReduce::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const {
  return output_axis == axis ? kMixed : output_axis;
}

OpPtr ArgReduce::permuted(const Values& /*inputs*/, std::span<const int> order) const {
  return std::make_shared<ArgReduce>(reduction, permuted_axis(order, axis), last);
}

Facts PrefixScan::infer(Inference& in) const {
  UNBENT_CHECK(reduction == Reduction::Sum || reduction == Reduction::Product);
  expect_tensors(in, 1);
  expect_numbers(in[0]);
  expect_axis(axis, rank_of(in[0]));
  Fact fact = tensor_fact(in[0].dtype, in[0].shape);
  fact.contents = scanned_contents(in, *this);
  return {std::move(fact)};
}

std::vector<Datum> PrefixScan::evaluate(const Evaluation& call) const {
  const Tensor& x = call.tensor(0);
  const Rows rows(x.shape(), std::array{axis});
  return {with_sum_type(x.dtype(), [&]<class T>(T) {
    const Tensor wide = rows.split(x, dtype_of<T>()).clone();
    WorkMeter meter;
    for (int64_t first = 0; first < wide.count(); first += rows.length) {
      T total = neutral<T>(reduction, x.dtype());
      for (int64_t i = 0; i < rows.length; ++i) {
        meter.add();
        T& element = wide.data<T>()[first + (reverse ? rows.length - 1 - i : i)];
        const T before = std::exchange(total, combine(reduction, total, element));
        element = exclusive ? before : total;
      }
    }
    return rows.merge(wide, x.dtype(), x.shape());
  })};
}

int PrefixScan::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const {
  return output_axis == axis ? kMixed : output_axis;
}

OpPtr PrefixScan::permuted(const Values& /*inputs*/, std::span<const int> order) const {
  return std::make_shared<PrefixScan>(reduction, permuted_axis(order, axis), exclusive, reverse);
}

Facts TopK::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_numbers(in[0], true);
  expect_axis(axis, rank_of(in[0]));
  require_within(in, count, 0, in[0].shape[axis], "the number of elements to pick");
  return picks(in[0], axis, count);
}

std::vector<Datum> TopK::evaluate(const Evaluation& call) const {
  const int64_t wanted = call.size(count);
  const Tensor positions(DType::I64, {call.tensor(0).count() > 0 ? call.tensor(0).shape()[axis] : 0});
  const std::span order(positions.data<int64_t>(), positions.count());
  WorkMeter meter;
  return pick_along(call, axis, [&](const auto* row, int64_t length, int64_t* chosen) {
    const auto precedes = [&](int64_t a, int64_t b) {
      meter.add();
      if (is_larger(row[a], row[b])) return largest;
      return is_larger(row[b], row[a]) ? !largest : a < b;
    };
    for_each_polled(0, length, [&](int64_t i) { order[i] = i; });
    std::partial_sort(order.begin(), order.begin() + wanted, order.end(),
                      FunctionRef<bool(int64_t, int64_t)>(precedes));
    std::copy_n(order.begin(), wanted, chosen);
  });
}

int TopK::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const {
  return output_axis == axis ? kMixed : output_axis;
}

const Storable kStorable{Reduce(Reduction::Sum, {}), ArgReduce(Reduction::Sum, 0),
                         PrefixScan(Reduction::Sum, 0), TopK(0, 0, true)};

}  // namespace unbent::ops
