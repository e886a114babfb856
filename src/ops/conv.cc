#include <array>

#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/sliding.h"
#include "ops/wide.h"

namespace unbent::ops {
namespace {

void check_weights(Inference& in, const Window& window, int64_t groups) {
  const Fact& weights = in[1];
  expect_rank(weights, rank_of(in[0]), "the weights");
  require_within(in, groups, 1, INT32_MAX, "the number of groups");
  in.require(equal(mod(weights.shape[0], groups), 0),
             "expected channels that divide into {} groups, found {}", {groups, weights.shape[0]});
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    agree(in, window.size[axis], weights.shape[axis + 2], "a size of the kernel");
  }
}

/// A convolution slides its window over the input, and a transposed one over the output.
Tensor convolve(const Evaluation& call, const Window& window, int64_t groups, bool transposed) {
  const Tensor& x = call.tensor(0);
  const Shape shape = call.shape();
  if (checked_count(shape) == 0 || x.count() == 0)
    return converted(Tensor::zeros(DType::U8, shape), x.dtype());
  const int64_t depth = x.shape().back() / groups;
  const int64_t width = shape.back() / groups;
  const int64_t taps = count_of(window.size);
  // As [tap, group, depth, width].
  const Tensor matrices =
      transposed ? call.tensor(1).reshaped({groups, depth, width, taps}).transposed(std::array{3, 0, 1, 2})
                 : call.tensor(1).reshaped({groups, width, depth, taps}).transposed(std::array{3, 0, 2, 1});
  const Slider slider(call, window, transposed ? shape : x.shape());
  const Extents places = Extents(transposed ? x.shape() : shape).first(shape.size() - 1);

  return with_sum_type(x.dtype(), [&]<class T>(T) {
    const Tensor input = widened<T>(x);
    const Tensor weights = widened<T>(matrices);
    const Tensor out = Tensor::zeros(input.dtype(), shape);
    int64_t here = 0;
    WorkMeter meter;
    for_each_index(places, [&](Extents place) {
      slider.for_each_cell(place, [&](int64_t tap, int64_t pixel) {
        meter.add(groups * depth * width);
        const T* from = input.data<T>() + (transposed ? here : pixel) * groups * depth;
        T* to = out.data<T>() + (transposed ? pixel : here) * groups * width;
        for (int64_t group = 0; group < groups; ++group) {
          const T* matrix = weights.data<T>() + (tap * groups + group) * depth * width;
          add_product(from + group * depth, matrix, depth, width, to + group * width);
        }
      });
      ++here;
    });
    return converted(out, x.dtype());
  });
}

int convolution_axis(const Window& window, int64_t groups, size_t input, int output_axis,
                     int output_channels) {
  if (output_axis == 0) return input == 0 ? 0 : Op::kUnrelated;
  if (groups != 1 || output_axis != std::ssize(window.size) + 1) return Op::kMixed;
  return input == 0 ? Op::kUnrelated : output_channels;
}

}  // namespace

Dims convolved_shape(Inference& in, const Window& window, int64_t groups) {
  check_window(in, window, in[0]);
  check_weights(in, window, groups);
  Dims shape = in[0].shape;
  agree(in, in[1].shape[1], floor_div(shape.back(), groups), "the input channels of a group");
  agree(in, in[1].shape[1] * groups, shape.back(), "the input channels");
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    const Dim padded = window.pad_before[axis] + shape[axis + 1] + window.pad_after[axis];
    const int64_t span = span_of(window, axis);
    in.require(less_equal(span, padded), "expected a padded size of at least the kernel's {}, found {}",
               {span, padded});
    shape[axis + 1] = floor_div(padded - span, window.strides[axis]) + 1;
  }
  shape.back() = in[1].shape[0];
  return shape;
}

Dims transposed_convolved_shape(Inference& in, const Window& window, int64_t groups) {
  check_window(in, window, in[0], -kMaxAmount);
  check_weights(in, window, groups);
  Dims shape = in[0].shape;
  agree(in, in[1].shape[0], shape.back(), "the input channels");
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    Dim& size = shape[axis + 1];
    require_within(in, size, 0, kMaxAmount / window.strides[axis], "a size of the input");
    size = (size - 1) * window.strides[axis] + span_of(window, axis) - window.pad_before[axis] -
           window.pad_after[axis];
    require_not_negative(in, size, "a size of the output");
  }
  require_within(in, in[1].shape[1], 0, kMaxAmount / groups, "the output channels of a group");
  shape.back() = in[1].shape[1] * groups;
  return shape;
}

Facts Conv::infer(Inference& in) const {
  expect_tensors(in, 2);
  expect_dtype(in[1], in[0].dtype, "the weights");
  return {tensor_fact(in[0].dtype, convolved_shape(in, window, groups))};
}

std::vector<Datum> Conv::evaluate(const Evaluation& call) const {
  return {convolve(call, window, groups, false)};
}

int Conv::input_axis(const Values& /*inputs*/, size_t input, int output_axis) const {
  return convolution_axis(window, groups, input, output_axis, 0);
}

OpPtr Conv::with_padding(const Dims& before, const Dims& after, const Dims& /*shape*/) const {
  return std::make_shared<Conv>(window.with_padding(before, after), groups);
}

Facts ConvTranspose::infer(Inference& in) const {
  expect_tensors(in, 2);
  expect_dtype(in[1], in[0].dtype, "the weights");
  return {tensor_fact(in[0].dtype, transposed_convolved_shape(in, window, groups))};
}

std::vector<Datum> ConvTranspose::evaluate(const Evaluation& call) const {
  return {convolve(call, window, groups, true)};
}

int ConvTranspose::input_axis(const Values& /*inputs*/, size_t input, int output_axis) const {
  return convolution_axis(window, groups, input, output_axis, 1);
}

const Storable kStorable{Conv({}, 1), ConvTranspose({}, 1)};

}  // namespace unbent::ops
