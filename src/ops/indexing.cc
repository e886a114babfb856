// Gathers and scatters. Each finds the pieces of its data that the indices pick, then moves them.

#include "ir/graph.h"
#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/movement.h"
#include "ops/wide.h"

namespace unbent::ops {
namespace {

/// Runs of adjacent elements in a dense tensor.
struct Pieces {
  /// Int64: where each begins.
  Tensor starts;
  int64_t length = 1;

  std::span<int64_t> each() const { return {starts.data<int64_t>(), static_cast<size_t>(starts.count())}; }
};

Pieces element_pieces(const Shape& shape, const Tensor& indices, int axis) {
  const Shape strides = dense_strides(shape);
  Pieces pieces{indices.clone()};
  int64_t* start = pieces.starts.data<int64_t>();
  for_each_index(indices.shape(), [&](Extents index) {
    *start = normal_index(*start, shape[axis]) * strides[axis];
    for (int other = 0; other < indices.rank(); ++other)
      *start += other == axis ? 0 : index[other] * strides[other];
    ++start;
  });
  return pieces;
}

Pieces coordinate_pieces(const Shape& shape, const Tensor& indices, int batch_axes) {
  const Shape strides = dense_strides(shape);
  const int depth = static_cast<int>(indices.shape().back());
  const Shape tuples(indices.shape().begin(), indices.shape().end() - 1);
  Pieces pieces{Tensor::zeros(DType::I64, tuples), count_of(Extents(shape).subspan(batch_axes + depth))};
  int64_t* start = pieces.starts.data<int64_t>();
  const int64_t* coordinate = indices.data<int64_t>();
  for_each_index(tuples, [&](Extents index) {
    for (int axis = 0; axis < batch_axes + depth; ++axis) {
      *start += (axis < batch_axes ? index[axis] : normal_index(*coordinate++, shape[axis])) * strides[axis];
    }
    ++start;
  });
  return pieces;
}

Tensor gathered(const Tensor& from, const Pieces& pieces, Shape shape) {
  Tensor out(from.dtype(), std::move(shape));
  if (out.count() == 0) return out;
  const Tensor data = packed(from);
  const size_t size = size_of(from.dtype());
  const size_t bytes = pieces.length * size;
  std::byte* to = out.data();
  WorkMeter meter;
  for (const int64_t start : pieces.each()) {
    meter.add(pieces.length);
    std::memcpy(to, data.data() + start * size, bytes);
    to += bytes;
  }
  return owning(out);
}

Tensor scattered(const Tensor& data, const Pieces& pieces, const Tensor& updates, Reduction reduction) {
  if (reduction == Reduction::None) {
    const Tensor out = data.clone();
    Cursor cursor(updates);
    for (const int64_t start : pieces.each())
      cursor.read(out.data() + start * size_of(out.dtype()), pieces.length);
    return owning(out);
  }
  return with_wide_type(data.dtype(), [&]<class T>(T) {
    const Tensor out = widened<T>(data).clone();
    const Tensor wide_updates = widened<T>(updates);
    const T* update = wide_updates.data<T>();
    WorkMeter meter;
    for (const int64_t start : pieces.each()) {
      meter.add(pieces.length);
      T* to = out.data<T>() + start;
      for (int64_t i = 0; i < pieces.length; ++i) to[i] = combine(reduction, to[i], *update++);
    }
    return converted(out, data.dtype());
  });
}

void expect_indexing(const Inference& in, size_t inputs) {
  expect_tensors(in, inputs);
  expect_dtype(in[1], DType::I64, "the indices");
}

void require_element_indices(Inference& in, int axis) {
  expect_axis(axis, rank_of(in[0]));
  expect_rank(in[1], rank_of(in[0]), "the indices");
  for (int other = 0; other < rank_of(in[0]); ++other) {
    const Dim& size = in[1].shape[other];
    if (other == axis || size == in[0].shape[other]) continue;
    in.require(less_equal(size, in[0].shape[other]),
               fmt::format("expected at most {{}} indices along axis {}, found {{}}", other),
               {in[0].shape[other], size});
  }
}

/// The shape of what coordinates pick.
Dims picked_shape(Inference& in, int batch_axes) {
  const Dims& data = in[0].shape;
  Dims shape = in[1].shape;
  if (batch_axes < 0 || batch_axes >= rank_of(in[1]) || batch_axes > rank_of(in[0])) {
    fail("expected indices and data with room for {} batch axes, found {} and {}", batch_axes,
         to_string(in[1]), to_string(in[0]));
  }
  const Dim depth = shape.back();
  if (!depth.is_constant() || depth.value() > rank_of(in[0]) - batch_axes) {
    fail("expected at most {} coordinates in each index, found {}", rank_of(in[0]) - batch_axes, depth);
  }
  shape.pop_back();
  for (int axis = 0; axis < batch_axes; ++axis) {
    shape[axis] = agree(in, data[axis], shape[axis], "a batch size of the indices");
  }
  shape.insert(shape.end(), data.begin() + batch_axes + depth.value(), data.end());
  return shape;
}

Facts scatter_facts(Inference& in, const Dims& picked, Reduction reduction) {
  if (reduction == Reduction::Mean) fail("a scatter cannot reduce by the mean");
  if (reduction != Reduction::None) expect_numbers(in[0], true);
  expect_dtype(in[2], in[0].dtype, "the updates");
  expect_rank(in[2], static_cast<int>(picked.size()), "the updates");
  for (size_t axis = 0; axis < picked.size(); ++axis) {
    agree(in, picked[axis], in[2].shape[axis], "a size of the updates");
  }
  return {tensor_fact(in[0].dtype, in[0].shape)};
}

}  // namespace

Facts Gather::infer(Inference& in) const {
  expect_indexing(in, 2);
  expect_axis(axis, rank_of(in[0]));
  Dims shape = in[0].shape;
  shape.insert(shape.erase(shape.begin() + axis), in[1].shape.begin(), in[1].shape.end());
  return {tensor_fact(in[0].dtype, std::move(shape))};
}

std::vector<Datum> Gather::evaluate(const Evaluation& call) const {
  const Extents shape = call.tensor(0).shape();
  const Tensor indices = call.tensor(1).clone();
  const std::span rows(indices.data<int64_t>(), static_cast<size_t>(indices.count()));
  for (int64_t& row : rows) row = normal_index(row, shape[axis]);
  const int64_t outer = checked_count(call.shape()) == 0 ? 0 : count_of(shape.first(axis));
  const Pieces pieces{Tensor(DType::I64, {outer, indices.count()}), count_of(shape.subspan(axis + 1))};
  int64_t* start = pieces.starts.data<int64_t>();
  WorkMeter meter;
  for (int64_t i = 0; i < outer; ++i) {
    for (const int64_t row : rows) {
      meter.add();
      *start++ = (i * shape[axis] + row) * pieces.length;
    }
  }
  return {gathered(call.tensor(0), pieces, call.shape())};
}

int Gather::input_axis(const Values& inputs, size_t input, int output_axis) const {
  const int index_rank = inputs[1]->rank();
  if (output_axis >= axis && output_axis < axis + index_rank)
    return input == 1 ? output_axis - axis : kUnrelated;
  if (input == 1) return kUnrelated;
  return output_axis < axis ? output_axis : output_axis - index_rank + 1;
}

OpPtr Gather::permuted(const Values& inputs, std::span<const int> order) const {
  return inputs[1]->rank() == 1 ? std::make_shared<Gather>(permuted_axis(order, axis)) : nullptr;
}

Facts GatherRows::infer(Inference& in) const {
  expect_indexing(in, 3);
  expect_rank(in[0], 2, "the table");
  expect_rank(in[1], 2, "the indices");
  expect_rank(in[2], 0, "the fill value");
  expect_dtype(in[2], in[0].dtype, "the fill value");
  return {tensor_fact(in[0].dtype, {in[1].shape[0], in[1].shape[1] * in[0].shape[1]})};
}

std::vector<Datum> GatherRows::evaluate(const Evaluation& call) const {
  const Tensor& table = call.tensor(0);
  const int64_t rows = table.shape()[0];
  const int64_t width = table.shape()[1];
  const Tensor fill = expanded(call.tensor(2).reshaped({1, 1}), {1, width});
  const Pieces pieces{call.tensor(1).clone(), width};
  for (int64_t& start : pieces.each()) {
    UNBENT_CHECK(start >= -1 && start < rows);
    start = (start < 0 ? rows : start) * width;
  }
  return {gathered(concatenated(std::vector{table, fill}, 0), pieces, call.shape())};
}

Facts GatherElements::infer(Inference& in) const {
  expect_indexing(in, 2);
  require_element_indices(in, axis);
  return {tensor_fact(in[0].dtype, in[1].shape)};
}

std::vector<Datum> GatherElements::evaluate(const Evaluation& call) const {
  const Tensor& data = call.tensor(0);
  return {gathered(data, element_pieces(data.shape(), call.tensor(1), axis), call.shape())};
}

Facts GatherND::infer(Inference& in) const {
  expect_indexing(in, 2);
  return {tensor_fact(in[0].dtype, picked_shape(in, batch_axes))};
}

std::vector<Datum> GatherND::evaluate(const Evaluation& call) const {
  const Tensor& data = call.tensor(0);
  return {gathered(data, coordinate_pieces(data.shape(), call.dense(1), batch_axes), call.shape())};
}

Facts ScatterElements::infer(Inference& in) const {
  expect_indexing(in, 3);
  require_element_indices(in, axis);
  return scatter_facts(in, in[1].shape, reduction);
}

std::vector<Datum> ScatterElements::evaluate(const Evaluation& call) const {
  const Tensor& data = call.tensor(0);
  return {scattered(data, element_pieces(data.shape(), call.tensor(1), axis), call.tensor(2), reduction)};
}

Facts ScatterND::infer(Inference& in) const {
  expect_indexing(in, 3);
  return scatter_facts(in, picked_shape(in, 0), reduction);
}

std::vector<Datum> ScatterND::evaluate(const Evaluation& call) const {
  const Tensor& data = call.tensor(0);
  return {scattered(data, coordinate_pieces(data.shape(), call.dense(1), 0), call.tensor(2), reduction)};
}

const Storable kStorable{Gather(0),
                         GatherRows(),
                         GatherElements(0),
                         GatherND(),
                         ScatterElements(0, Reduction::Sum),
                         ScatterND(Reduction::Sum)};

}  // namespace unbent::ops
