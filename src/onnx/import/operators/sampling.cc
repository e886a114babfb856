#include "ops/sampling.h"
#include "onnx/import/operators/sliding.h"
#include "ops/movement.h"
#include "ops/taps.h"

// Operators that read or write an image at computed positions.

namespace unbent::onnx {
namespace {

using ops::Taps;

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
  Value* y = c.b.add(op, inputs);
  if (!GridSample::is_common(inputs)) y = op.decompose(c.b, inputs)[0];
  c.set_output(x.with(y).move_axis(-1, 1).to(c.input(0)->dtype()));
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

/// The coordinate along `axis` of each element, in row-major order, of a tensor of this shape.
Expr coordinates_along(Builder& b, const Dims& shape, size_t axis) {
  return counting(b, shape[axis], static_cast<int>(axis), static_cast<int>(shape.size()))
      .expand(shape)
      .reshape({product(shape)});
}

/// As [cells of the window, positions]: where each lies along an axis of the padded image.
Expr window_cells(Builder& b, const ops::Window& window, const Dims& positions, size_t axis) {
  const Expr within =
      coordinates_along(b, {window.size.begin(), window.size.end()}, axis) * window.dilations[axis];
  return within.unsqueeze(1) + coordinates_along(b, positions, axis) * window.strides[axis];
}

void deform_conv(Context& c) {
  const Dims spatial = spatial_sizes(c.input(0));
  const int axes = static_cast<int>(spatial.size());
  const Expr weights = input(c, 1, axes + 2).widened();
  const ops::Window window = read_window(c, kernel_size(c, weights), spatial);
  const Dims positions = window_positions(window, spatial);
  const Dim batch = c.input(0)->dim(0);
  const Dim groups = positive(c, "group", 1);
  const Dim offset_groups = positive(c, "offset_group", 1);
  const Dim cells = product(spatial_sizes(weights));
  const Dim count = product(positions);
  // Samples are laid out as [batch, position, cell, offset group].
  const auto per_sample = [&](const Expr& x) {
    return x.reshape({batch, offset_groups, cells, count}).transpose({0, 3, 2, 1});
  };

  const Expr grouped = input(c, 0).widened().reshape(
      joined({batch * offset_groups, floor_div(c.input(0)->dim(1), offset_groups)}, spatial));
  const Expr x = with_zero_edge(grouped.move_axis(1, -1));
  const Expr offsets = input(c, 2).widened().reshape({batch, offset_groups, cells, axes, count});
  Taps taps =
      single_tap(counting(c.b, batch * offset_groups).reshape({batch, 1, 1, offset_groups}), x->dtype());
  if (c.has_input(4)) taps.weights = per_sample(input(c, 4).widened()).unsqueeze(-1);
  for (int i = 0; i < axes; ++i) {
    const Expr position =
        offsets.at(3, i) + (window_cells(c.b, window, positions, i) - window.pad_before[i]).to(x->dtype());
    taps = crossed(taps, outside_past_end(linear_taps(per_sample(position)), spatial[i]), x->dim(i + 1));
  }

  const Dim depth = cells * weights->dim(1);
  const Dim width = floor_div(weights->dim(0), groups);
  const Expr samples =
      sample_rows(pixel_rows(x), taps).reshape({batch * count, cells, groups, weights->dim(1)});
  const Expr filters = weights.reshape({groups, width, weights->dim(1), cells}).transpose({0, 3, 2, 1});
  const Expr sums = samples.move_axis(2, 0)
                        .reshape({groups, batch * count, depth})
                        .matmul(filters.reshape({groups, depth, width}));
  Expr y = sums.move_axis(0, 1).reshape(joined(joined({batch}, positions), {weights->dim(0)}));
  if (c.has_input(3)) y = y + input(c, 3, 1).widened();
  c.set_output(y.move_axis(-1, 1).to(c.input(0)->dtype()));
}

void columns_to_image(Context& c) {
  const Expr x = input(c, 0, 3);
  const Dims image = c.sizes(1);
  const ops::Window window = read_window(c, c.concrete_integers(2), image);
  const Dims positions = window_positions(window, image);
  const Dim cells = product(Dims(window.size.begin(), window.size.end()));
  const Dim channels = floor_div(x->dim(1), cells);
  Dims padded;
  Expr pixel = zero(c.b, DType::I64);
  for (size_t i = 0; i < image.size(); ++i) {
    padded.push_back(image[i] + window.pad_before[i] + window.pad_after[i]);
    pixel = pixel * padded[i] + window_cells(c.b, window, positions, i);
  }
  const Expr updates = x.reshape({x->dim(0), channels, cells, product(positions)}).transpose({2, 3, 0, 1});
  const Expr blank = zero(c.b, x->dtype()).expand({product(padded), x->dim(0), channels});
  Expr y = x.with(c.b.add(ops::ScatterND(ops::Reduction::Sum), {blank, pixel.unsqueeze(-1), updates}));
  y = y.move_axis(0, 2).reshape(joined({x->dim(0), channels}, padded));
  for (size_t i = 0; i < image.size(); ++i)
    y = y.slice(static_cast<int>(i) + 2, window.pad_before[i], image[i]);
  c.set_output(y);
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
