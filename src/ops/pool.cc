#include <algorithm>
#include <array>

#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/sliding.h"
#include "ops/wide.h"

namespace unbent::ops {
namespace {

Extents places_of(const Shape& shape) { return Extents(shape).first(shape.size() - 1); }

Tensor average_pool(const Tensor& x, const Slider& slider, const Shape& shape, bool with_pads) {
  const int64_t channels = shape.back();
  const Tensor input = widened<double>(x);
  const Tensor out = Tensor::zeros(DType::F64, shape);
  auto* sums = out.data<double>();
  for_each_index(places_of(shape), [&](Extents place) {
    double cells = 0;
    slider.for_each_cell(place, [&](int64_t /*tap*/, int64_t pixel) {
      for (int64_t c = 0; c < channels; ++c) sums[c] += input.data<double>()[pixel * channels + c];
      ++cells;
    });
    if (with_pads) cells = slider.padded_cells(place);
    for (int64_t c = 0; c < channels; ++c) *sums++ /= cells;
  });
  return converted(out, x.dtype());
}

/// The index is -1 for a window that lies wholly in the padding.
template <class T>
std::vector<Datum> max_pool(const Tensor& x, const Slider& slider, const Shape& shape) {
  const int64_t channels = shape.back();
  const int64_t pixels = count_of(places_of(x.shape()).subspan(1));
  const Tensor input = widened<T>(x);
  const Tensor values(input.dtype(), shape);
  const Tensor indices(DType::I64, shape);
  T* best = values.data<T>();
  auto* where = indices.data<int64_t>();
  for_each_index(places_of(shape), [&](Extents place) {
    std::fill_n(best, channels, neutral<T>(Reduction::Max, x.dtype()));
    std::fill_n(where, channels, -1);
    slider.for_each_cell(place, [&](int64_t /*tap*/, int64_t pixel) {
      for (int64_t c = 0; c < channels; ++c) {
        const T value = input.data<T>()[pixel * channels + c];
        if (where[c] >= 0 && !is_larger(value, best[c])) continue;
        best[c] = value;
        where[c] = pixel - place[0] * pixels;
      }
    });
    best += channels;
    where += channels;
  });
  return {converted(values, x.dtype()), indices};
}

}  // namespace

Facts Pool::infer(Inference& in) const {
  expect_tensors(in, 1);
  check_window(in, window, in[0]);
  UNBENT_CHECK(positions.size() == window.size.size());
  Dims shape = in[0].shape;
  for (size_t axis = 0; axis < positions.size(); ++axis) {
    const Dim padded = window.pad_before[axis] + shape[axis + 1] + window.pad_after[axis];
    require_within(in, positions[axis], 0, floor_div(padded, window.strides[axis]) + 1,
                   "a size of the output");
    shape[axis + 1] = positions[axis];
  }
  Facts facts{tensor_fact(in[0].dtype, shape)};
  if (kind == PoolKind::MaxWithIndex) facts.push_back(tensor_fact(DType::I64, shape));
  return facts;
}

std::vector<Datum> Pool::evaluate(const Evaluation& call) const {
  const Tensor& x = call.tensor(0);
  const Shape shape = call.shape();
  const Slider slider(call, window, x.shape());
  std::vector<Datum> outputs;
  if (checked_count(shape) == 0) {
    outputs = {call.allocate(), Tensor(DType::I64, shape)};
  } else if (kind == PoolKind::Max || kind == PoolKind::MaxWithIndex) {
    outputs = with_wide_type(x.dtype(), [&]<class T>(T) { return max_pool<T>(x, slider, shape); });
  } else {
    outputs = {average_pool(x, slider, shape, kind == PoolKind::AverageWithPads)};
  }
  outputs.resize(call.outputs.size());
  return outputs;
}

int Pool::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const {
  return output_axis == 0 || output_axis == std::ssize(positions) + 1 ? output_axis : kMixed;
}

OpPtr Pool::with_padding(const Dims& before, const Dims& after, const Dims& shape) const {
  return std::make_shared<Pool>(kind, window.with_padding(before, after),
                                Dims(shape.begin() + 1, shape.end() - 1));
}

Facts Resample::infer(Inference& in) const {
  expect_tensors(in, 3);
  expect_numbers(in[0]);
  expect_axis(axis, rank_of(in[0]));
  expect_dtype(in[1], DType::I64, "the indices");
  expect_dtype(in[2], in[0].dtype, "the weights");
  expect_rank(in[1], 2, "the indices");
  expect_rank(in[2], 2, "the weights");
  agree(in, in[1].shape[1], in[2].shape[1], "the number of weights of a sample");
  Dims shape = in[0].shape;
  shape[axis] = agree(in, in[1].shape[0], in[2].shape[0], "the number of samples");
  return {tensor_fact(in[0].dtype, std::move(shape))};
}

std::vector<Datum> Resample::evaluate(const Evaluation& call) const {
  const Tensor& x = call.tensor(0);
  const Shape shape = call.shape();
  const Tensor indices = call.dense(1);
  const int64_t taps = indices.shape()[1];
  const int64_t inner = count_of(Extents(shape).subspan(axis + 1));
  return {with_sum_type(x.dtype(), [&]<class T>(T) {
    const Tensor input = widened<T>(x);
    const Tensor weights = widened<T>(call.tensor(2));
    const Tensor out = Tensor::zeros(input.dtype(), shape);
    WorkMeter meter;
    for (int64_t row = 0; row * inner < out.count(); ++row) {
      const T* image = input.data<T>() + row / shape[axis] * x.shape()[axis] * inner;
      const int64_t first = row % shape[axis] * taps;
      for (int64_t tap = first; tap < first + taps; ++tap) {
        meter.add(inner);
        const int64_t source = normal_index(indices.data<int64_t>()[tap], x.shape()[axis]);
        add_product(weights.data<T>() + tap, image + source * inner, 1, inner, out.data<T>() + row * inner);
      }
    }
    return converted(out, x.dtype());
  })};
}

int Resample::input_axis(const Values& /*inputs*/, size_t input, int output_axis) const {
  if (output_axis == axis) return input == 0 ? kUnrelated : 0;
  return input == 0 ? output_axis : kUnrelated;
}

OpPtr Resample::permuted(const Values& /*inputs*/, std::span<const int> order) const {
  return std::make_shared<Resample>(permuted_axis(order, axis));
}

const Storable kStorable{Pool(PoolKind::Max, {}, {}), Resample(0)};

}  // namespace unbent::ops
