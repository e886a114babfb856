#include "ops/sampling.h"
#include "onnx/import/operators/sliding.h"
#include "ops/patches.h"

// Operators that read or write an image at computed positions.

namespace unbent::onnx {
namespace {

/// The op checks its inputs either way.
template <class Op>
Value* add_or_decompose(Context& c, const Op& op, const Values& inputs) {
  Value* y = c.b.add(op, inputs);
  return Op::is_common(inputs) ? y : op.decompose(c.b, inputs)[0];
}

void grid_sample(Context& c) {
  using ops::GridSample;
  const std::string_view mode = choice(c, "mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const std::string_view padding = choice(c, "padding_mode", {"zeros", "border", "reflection"});
  const GridSample op(mode == "nearest"         ? ops::Interpolation::Nearest
                      : mode.ends_with("cubic") ? ops::Interpolation::Cubic
                                                : ops::Interpolation::Linear,
                      padding == "zeros"    ? ops::Outside::Zeros
                      : padding == "border" ? ops::Outside::Border
                                            : ops::Outside::Reflection,
                      c.flag("align_corners"));
  const Expr x = (mode == "nearest" ? input(c, 0).widened() : input(c, 0).floated()).move_axis(1, -1);
  const Values inputs{x, input(c, 1, static_cast<int>(spatial_sizes(c.input(0)).size()) + 2).widened()};
  c.set_output(x.with(add_or_decompose(c, op, inputs)).move_axis(-1, 1).to(c.input(0)->dtype()));
}

void affine_grid(Context& c) {
  const Expr theta = input(c, 0, 3).widened();
  const Dims size = c.sizes(1);
  if (size.size() != 4 && size.size() != 5) fail("the size must have 4 or 5 values, but has {}", size.size());
  const Dims spatial(size.begin() + 2, size.end());
  const int axes = static_cast<int>(spatial.size());
  const Dims maps = {size[0], axes, axes + 1};
  for (int axis = 1; axis < 3; ++axis) {
    c.b.require(equal(theta->dim(axis), maps[axis]), "expected size {} on axis {} of theta, found {}",
                {maps[axis], axis, theta->dim(axis)});
  }
  const auto coordinates = [&](int i, int axis, int rank) {
    const Expr twice = counting(c.b, spatial[i], axis, rank).to(theta->dtype()) * 2;
    return (twice - (spatial[i] - 1)) / (c.flag("align_corners") ? max(spatial[i] - 1, 1) : spatial[i]);
  };
  // The last two axes are computed as one, since the last alone is too short for vectors.
  const auto column = [&](int index) { return theta.reshape(maps).at(2, index).unsqueeze(1); };
  const auto as_line = [&](const Expr& points) {
    Dims line(axes + 1, 1);
    line.front() = size[0];
    line.back() = spatial.back() * axes;
    return points.expand({size[0], spatial.back(), axes}).reshape(line);
  };
  Expr grid = as_line(coordinates(axes - 1, 1, 3) * column(0) + column(axes));
  for (int i = axes - 2; i >= 0; --i)
    grid = grid + coordinates(i, i + 1, axes + 1) * as_line(column(axes - 1 - i));
  grid = grid.reshape(joined(joined({size[0]}, spatial), {axes}));
  c.set_output(grid.to(c.input(0)->dtype()));
}

void deform_conv(Context& c) {
  const Dims spatial = spatial_sizes(c.input(0));
  const int rank = c.input(0)->rank();
  const Expr weights = input(c, 1, rank).widened();
  const ops::DeformedPatches op(read_window(c, kernel_size(c, weights), spatial),
                                positive(c, "offset_group", 1));
  Values inputs{input(c, 0).widened().move_axis(1, -1), input(c, 2).widened()};
  if (c.has_input(4)) inputs.push_back(input(c, 4).widened());
  const Expr patches = weights.with(add_or_decompose(c, op, inputs));

  const Dims pixels = dims_between(patches, 0, rank - 1);
  const Dim groups = positive(c, "group", 1);
  const Dim cells = product(spatial_sizes(weights));
  const Dim depth = cells * weights->dim(1);
  const Dim width = floor_div(weights->dim(0), groups);
  const Expr filters = weights.reshape({groups, width, weights->dim(1), cells}).transpose({0, 3, 2, 1});
  const Expr sums = patches.reshape({product(pixels), cells, groups, weights->dim(1)})
                        .move_axis(2, 0)
                        .reshape({groups, product(pixels), depth})
                        .matmul(filters.reshape({groups, depth, width}));
  Expr y = sums.move_axis(0, 1).reshape(joined(pixels, {weights->dim(0)}));
  if (c.has_input(3)) y = y + input(c, 3, 1).widened();
  c.set_output(y.move_axis(-1, 1).to(c.input(0)->dtype()));
}

void columns_to_image(Context& c) {
  const Expr x = input(c, 0, 3).widened();
  const Dims image = c.sizes(1);
  const ops::JoinPatches op(read_window(c, c.concrete_integers(2), image), image);
  const Dims positions = window_positions(op.window, image);
  const Dim cells = product(Dims(op.window.size.begin(), op.window.size.end()));
  const Dim channels = floor_div(x->dim(1), cells);
  c.b.require(both(equal(x->dim(1), channels * cells), equal(x->dim(2), product(positions))),
              "expected a multiple of {} rows, and {} columns, but found {} and {}",
              {cells, product(positions), x->dim(1), x->dim(2)});
  const Expr y =
      x.with(add_or_decompose(c, op, {x.reshape(joined({x->dim(0) * channels * cells}, positions))}));
  c.set_output(y.reshape(joined({x->dim(0), channels}, image)).to(c.input(0)->dtype()));
}

constexpr Operator kTable[] = {
    {"AffineGrid", affine_grid, {2, "align_corners"}},
    {"Col2Im", columns_to_image, {3, "dilations pads strides"}},
    {"DeformConv", deform_conv, {5, "dilations group kernel_shape offset_group pads strides"}},
    {"GridSample", grid_sample, {2, "align_corners mode padding_mode"}},
    {"GridSample", grid_sample, {2, "align_corners mode padding_mode"}, 1, kMicrosoft},
};

}  // namespace

Operators sampling_operators() { return kTable; }

}  // namespace unbent::onnx
