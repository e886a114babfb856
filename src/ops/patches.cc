#include "ops/patches.h"

#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/movement.h"
#include "ops/sliding.h"
#include "ops/taps.h"

namespace unbent::ops {
namespace {

constexpr int kMostAxes = 3;

/// The coordinate along `axis` of each element, in row-major order, of a tensor of this shape.
Expr coordinates_along(Builder& b, const Dims& shape, size_t axis) {
  return counting(b, shape[axis], static_cast<int>(axis), static_cast<int>(shape.size()))
      .expand(shape)
      .reshape({product(shape)});
}

/// As [cells of the window, positions]: where each lies along an axis of the padded image.
Expr window_cells(Builder& b, const Window& window, const Dims& positions, size_t axis) {
  const Expr within =
      coordinates_along(b, {window.size.begin(), window.size.end()}, axis) * window.dilations[axis];
  return within.unsqueeze(1) + coordinates_along(b, positions, axis) * window.strides[axis];
}

Dim positions_along(const Window& window, size_t axis, const Dim& size) {
  const Dim padded = window.pad_before[axis] + size + window.pad_after[axis];
  return floor_div(padded - span_of(window, axis), window.strides[axis]) + 1;
}

}  // namespace

bool JoinPatches::is_common(const Values& inputs) {
  return inputs[0]->dtype() == DType::F32 && inputs[0]->rank() <= kMostAxes + 1;
}

Facts JoinPatches::infer(Inference& in) const {
  expect_tensors(in, 1);
  check_window(in, window, tensor_fact(in[0].dtype, joined(in[0].shape, {1})));
  if (image.size() != window.size.size())
    fail("expected an image of {} axes, found {}", window.size.size(), image.size());
  const int64_t cells = count_of(window.size);
  in.require(equal(mod(in[0].shape[0], cells), 0), "expected whole windows of {} cells, found {} cells",
             {cells, in[0].shape[0]});
  for (size_t axis = 0; axis < image.size(); ++axis) {
    require_within(in, image[axis], 0, kMaxAmount, "a size of the image");
    agree(in, positions_along(window, axis, image[axis]), in[0].shape[axis + 1], "the number of windows");
  }
  return {tensor_fact(in[0].dtype, joined({floor_div(in[0].shape[0], cells)}, image))};
}

std::vector<Datum> JoinPatches::evaluate(const Evaluation& call) const {
  JoinPatches bound = *this;
  for (Dim& size : bound.image) size = call.size(size);
  return bound.Op::evaluate(call);
}

Values JoinPatches::decompose(Builder& b, const Values& inputs) const {
  const Expr x(b, inputs[0]);
  const Dims positions = dims_between(x, 1, x->rank());
  const int64_t cells = count_of(window.size);
  const Dim planes = floor_div(x->dim(0), cells);
  Dims padded;
  Expr pixel = zero(b, DType::I64);
  for (size_t i = 0; i < image.size(); ++i) {
    padded.push_back(image[i] + window.pad_before[i] + window.pad_after[i]);
    pixel = pixel * padded[i] + window_cells(b, window, positions, i);
  }
  const Expr updates = x.reshape({planes, cells, product(positions)}).move_axis(0, 2);
  const Expr blank = zero(b, x->dtype()).expand({product(padded), planes});
  Expr y = x.with(b.add(ScatterND(Reduction::Sum), {blank, pixel.unsqueeze(-1), updates}));
  y = y.move_axis(0, 1).reshape(joined({planes}, padded));
  for (size_t i = 0; i < image.size(); ++i)
    y = y.slice(static_cast<int>(i) + 1, window.pad_before[i], image[i]);
  return {y};
}

bool DeformedPatches::is_common(const Values& inputs) {
  return inputs[0]->dtype() == DType::F32 && inputs[0]->rank() <= kMostAxes + 2;
}

Facts DeformedPatches::infer(Inference& in) const {
  expect_tensors(in, in.size() == 3 ? 3 : 2);
  expect_floats(in[0]);
  check_window(in, window, in[0]);
  if (window.size.empty()) fail("expected rank 3 or more, found {}", to_string(in[0]));
  require_within(in, groups, 1, INT32_MAX, "the number of groups of offsets");
  const int64_t cells = count_of(window.size);
  const int axes = rank_of(in[0]) - 2;
  Dims shape = in[0].shape;
  in.require(equal(mod(shape.back(), groups), 0), "expected channels that divide into {} groups, found {}",
             {groups, shape.back()});
  for (int axis = 0; axis < axes; ++axis) shape[axis + 1] = positions_along(window, axis, shape[axis + 1]);
  for (size_t i = 1; i < in.size(); ++i) {
    const std::string what = i == 1 ? "the offsets" : "the mask";
    expect_dtype(in[i], in[0].dtype, what);
    expect_rank(in[i], axes + 2, what);
    agree(in, shape[0], in[i].shape[0], "the batch size of " + what);
    agree(in, checked_count(Shape{groups, cells, i == 1 ? axes : 1}), in[i].shape[1],
          "the channels of " + what);
    for (int axis = 0; axis < axes; ++axis)
      agree(in, shape[axis + 1], in[i].shape[axis + 2], "a size of " + what);
  }
  require_within(in, shape.back(), 0, kMaxAmount / cells, "the number of channels");
  shape.back() = shape.back() * cells;
  return {tensor_fact(in[0].dtype, std::move(shape))};
}

Values DeformedPatches::decompose(Builder& b, const Values& inputs) const {
  const Expr image(b, inputs[0]);
  const int axes = image->rank() - 2;
  const Dims spatial = dims_between(image, 1, axes + 1);
  const Dims positions = dims_between(inputs[1], 2, axes + 2);
  const Dim batch = image->dim(0);
  const Dim width = floor_div(image->dim(-1), groups);
  const Dim cells = count_of(window.size);
  const Dim count = product(positions);
  // Samples are laid out as [batch, position, cell, group].
  const auto per_sample = [&](const Expr& x) {
    return x.reshape({batch, groups, cells, count}).transpose({0, 3, 2, 1});
  };
  const Expr x = with_zero_edge(image.reshape({batch, product(spatial), groups, width})
                                    .move_axis(2, 1)
                                    .reshape(joined(joined({batch * groups}, spatial), {width})));
  const Expr offsets = image.with(inputs[1]).reshape({batch, groups, cells, axes, count});
  Taps taps = single_tap(counting(b, batch * groups).reshape({batch, 1, 1, groups}), x->dtype());
  if (inputs.size() > 2) taps.weights = per_sample(image.with(inputs[2])).unsqueeze(-1);
  for (int i = 0; i < axes; ++i) {
    const Expr position =
        offsets.at(3, i) + (window_cells(b, window, positions, i) - window.pad_before[i]).to(x->dtype());
    taps = crossed(taps, outside_past_end(linear_taps(per_sample(position)), spatial[i]), x->dim(i + 1));
  }
  return {
      sample_rows(pixel_rows(x), taps).reshape(joined(joined({batch}, positions), {cells * image->dim(-1)}))};
}

const Storable kStorable{JoinPatches({}, {}), DeformedPatches({}, 1)};

}  // namespace unbent::ops
