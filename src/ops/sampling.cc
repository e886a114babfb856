#include "ops/sampling.h"

#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/taps.h"

namespace unbent::ops {
namespace {

Expr reflected(const Expr& cell, const Dim& size, bool align_corners) {
  const Dim period = max(2 * (align_corners ? size - 1 : size), 1);
  return minimum(cell % period, (align_corners ? period : period - 1) - cell % period);
}

/// Along one axis of `size`.
Taps grid_taps(const GridSample& op, const Expr& coordinate, const Dim& size) {
  const Expr position =
      op.align_corners ? (coordinate + 1) * 0.5 * (size - 1) : ((coordinate + 1) * size - 1) * 0.5;
  const Taps taps = op.interpolation == Interpolation::Nearest
                        ? single_tap(position.apply(Fn::Round).to(DType::I64), position->dtype())
                    : op.interpolation == Interpolation::Cubic
                        ? taps_around(position, 4, [](const Expr& d) { return cubic_weight(d, -0.75); })
                        : linear_taps(position);
  if (op.outside == Outside::Zeros) return outside_past_end(taps, size);
  return {op.outside == Outside::Border ? clamp(taps.cells, 0, size - 1)
                                        : reflected(taps.cells, size, op.align_corners),
          taps.weights};
}

Dim count_frames(const Dim& time, const Dim& length, const Dim& step) {
  return floor_div(time - length, step) + 1;
}

}  // namespace

bool GridSample::is_common(const Values& inputs) {
  constexpr int kHighestRank = 5;
  return inputs[0]->dtype() == DType::F32 && inputs[1]->dtype() == DType::F32 &&
         inputs[0]->rank() <= kHighestRank;
}

Facts GridSample::infer(Inference& in) const {
  expect_tensors(in, 2);
  if (interpolation != Interpolation::Nearest) expect_floats(in[0]);
  expect_floats(in[1]);
  const int axes = rank_of(in[0]) - 2;
  if (axes < 1) fail("expected rank 3 or more, found {}", to_string(in[0]));
  expect_rank(in[1], axes + 2, "the grid");
  Dims shape = in[1].shape;
  in.require(both(equal(shape[0], in[0].shape[0]), equal(shape.back(), axes)),
             "the grid must have batch size {} and {} coordinates, but has {} and {}",
             {in[0].shape[0], axes, shape[0], shape.back()});
  shape.back() = in[0].shape.back();
  return {tensor_fact(in[0].dtype, std::move(shape))};
}

Values GridSample::decompose(Builder& b, const Values& inputs) const {
  const Expr image(b, inputs[0]);
  const Expr grid(b, inputs[1]);
  const int axes = image->rank() - 2;
  const Expr x = outside == Outside::Zeros ? with_zero_edge(image) : image;
  Taps taps = single_tap(counting(b, grid->dim(0), 0, axes + 1), grid->dtype());
  for (int i = 0; i < axes; ++i)
    taps = crossed(taps, grid_taps(*this, grid.at(-1, axes - 1 - i), image->dim(i + 1)), x->dim(i + 1));
  return {interpolation == Interpolation::Nearest ? pixel_rows(x).gather(taps.cells.squeeze(-1), 0)
                                                  : sample_rows(pixel_rows(x), taps)};
}

int GridSample::input_axis(const Values& /*inputs*/, size_t /*input*/, int output_axis) const {
  return output_axis == 0 ? 0 : kMixed;
}

Value* Frames::gathered(Builder& b, Value* x, const Dim& length, const Dim& step) {
  const Expr starts = counting(b, count_frames(x->dim(1), length, step), 0, 2) * step;
  return gather(b, x, starts + counting(b, length), 1);
}

Facts Frames::infer(Inference& in) const {
  expect_tensors(in, 1);
  expect_rank(in[0], 3, "the signal");
  require_within(in, length, 1, kMaxAmount, "the length of a frame");
  require_within(in, step, 1, INT32_MAX, "the step between frames");
  const Dim frames = count_frames(in[0].shape[1], length, step);
  require_not_negative(in, frames, "the number of frames");
  return {tensor_fact(in[0].dtype, {in[0].shape[0], frames, length, in[0].shape[2]})};
}

OpPtr Frames::with_padding(const Dims& before, const Dims& after, const Dims& /*shape*/) const {
  return before[1] == 0 && after[1] == 0 ? std::make_shared<Frames>(*this) : nullptr;
}

const Storable kStorable{GridSample(Interpolation::Linear, Outside::Zeros, false), Frames(1, 1)};

}  // namespace unbent::ops
