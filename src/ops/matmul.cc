#include "ops/matmul.h"

#include "ir/graph.h"
#include "ir/storable.h"
#include "ops/build.h"
#include "ops/dequantise.h"
#include "ops/inference.h"
#include "ops/wide.h"

namespace unbent::ops {
namespace {

/// Where the matrix that broadcasts to `batch` begins in a dense tensor.
int64_t matrix_start(const Tensor& tensor, Extents batch) {
  int64_t start = 0;
  for (size_t axis = 0; axis < batch.size(); ++axis) {
    if (tensor.shape()[axis] != 1) start += batch[axis] * tensor.strides()[axis];
  }
  return start;
}

Dims product_shape(Inference& in) {
  const int rank = rank_of(in[0]);
  if (rank < 2) fail("expected a matrix, found {}", to_string(in[0]));
  expect_rank(in[1], rank, "the right matrix");
  agree(in, in[0].shape[rank - 1], in[1].shape[rank - 2], "the rows of the right matrix");
  Dims shape = in[0].shape;
  for (int axis = 0; axis < rank - 2; ++axis)
    shape[axis] = broadcast_size(in, shape[axis], in[1].shape[axis], axis);
  shape.back() = in[1].shape.back();
  return shape;
}

}  // namespace

Facts MatMul::infer(Inference& in) const {
  expect_tensors(in, 2);
  expect_numbers(in[0]);
  expect_dtype(in[1], in[0].dtype, "the right matrix");
  return {tensor_fact(in[0].dtype, product_shape(in))};
}

std::vector<Datum> MatMul::evaluate(const Evaluation& call) const {
  const Shape shape = call.shape();
  if (checked_count(shape) == 0) return {call.allocate()};
  const DType dtype = call.tensor(0).dtype();
  const int64_t rows = shape[shape.size() - 2];
  const int64_t depth = call.tensor(0).shape().back();
  const int64_t width = shape.back();
  return {with_sum_type(dtype, [&]<class T>(T) {
    const Tensor left = widened<T>(call.tensor(0));
    const Tensor right = widened<T>(call.tensor(1));
    const Tensor out = Tensor::zeros(left.dtype(), shape);
    T* sums = out.data<T>();
    WorkMeter meter;
    for_each_index(Extents(shape).first(shape.size() - 2), [&](Extents batch) {
      const T* a = left.data<T>() + matrix_start(left, batch);
      const T* b = right.data<T>() + matrix_start(right, batch);
      // A band of the right matrix stays in cache while every row passes over it.
      constexpr int64_t kBand = 16;
      for (int64_t k = 0; k < depth; k += kBand) {
        for (int64_t row = 0; row < rows; ++row) {
          meter.add(width);
          add_product(a + row * depth + k, b + k * width, std::min(kBand, depth - k), width,
                      sums + row * width);
        }
      }
      sums += rows * width;
    });
    return converted(out, dtype);
  })};
}

int MatMul::input_axis(const Values& inputs, size_t input, int output_axis) const {
  const int summed = inputs[0]->rank() - (input == 0 ? 1 : 2);
  return output_axis == summed ? kUnrelated : output_axis;
}

Facts ByteMatMul::infer(Inference& in) const {
  expect_tensors(in, 4);
  for (const size_t codes : {0, 1}) {
    if (in[codes].dtype != DType::I8) expect_dtype(in[codes], DType::U8, "a quantised matrix");
    expect_dtype(in[codes + 2], in[codes].dtype, "a zero point");
    expect_rank(in[codes + 2], 0, "a zero point");
  }
  return {tensor_fact(DType::I32, product_shape(in))};
}

Values ByteMatMul::decompose(Builder& b, const Values& inputs) const {
  // Float32 is the quicker, where it holds every partial sum.
  constexpr int64_t kDeepestInFloats = (1 << 24) / (UINT8_MAX * UINT8_MAX);
  const DType dtype = less_equal(inputs[0]->dim(-1), kDeepestInFloats) == 1 ? DType::F32 : DType::I32;
  const Values operands{centred(b, inputs[0], inputs[2], dtype), centred(b, inputs[1], inputs[3], dtype)};
  return {cast(b, b.add(MatMul(), operands), DType::I32)};
}

const Storable kStorable{MatMul(), ByteMatMul()};

}  // namespace unbent::ops
