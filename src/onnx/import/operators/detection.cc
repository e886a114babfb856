#include "onnx/import/operators/reading.h"
#include "ops/suppression.h"
#include "ops/taps.h"

namespace unbent::onnx {
namespace {

using ops::Taps;

using ops::Reduction;

void non_max_suppression(Context& c) {
  Expr boxes = input(c, 0, 3);
  if (c.flag("center_point_box")) {
    const Expr centres = boxes.slice(2, 0, 2);
    const Expr halves = boxes.slice(2, 2, boxes->dim(2) - 2) * 0.5;
    boxes = boxes.with(ops::concat(c.b, {centres - halves, centres + halves}, 2));
  }
  Values operands = {boxes, c.input(1), c.has_input(3) ? scalar_input(c, 3) : zero(c.b, DType::F32)};
  if (c.has_input(4)) operands.push_back(scalar_input(c, 4));
  c.set_output(c.b.add(ops::SuppressBoxes(c.has_input(2) ? c.size(2) : 0), operands));
}

/// The largest of some counts, or 1 if that is more.
Dim largest(const Context& c, const Expr& counts) {
  return max(c.size(counts.to(DType::I64).reduce(Reduction::Max, axes_between(0, counts->rank()))), 1);
}

/// From the taps [regions, bins, taps] of each axis to those [regions, rows, columns, taps] of the image.
Taps over_image(const Expr& image, const Expr& batch, const Taps& rows, const Taps& columns) {
  const Expr first_row = counting(image.builder(), image->dim(0)).gather(batch, 0) * image->dim(1);
  return ops::crossed({(rows.cells + first_row.placed(0, 3)).unsqueeze(2), rows.weights.unsqueeze(2)},
                      {columns.cells.unsqueeze(1), columns.weights.unsqueeze(1)}, image->dim(2));
}

/// Along one axis of `size`, for regions [count, 4] whose extent there is in columns `first` and `first + 2`.
Taps aligned_taps(const Context& c, const Expr& regions, int first, int64_t bins, const Dim& size,
                  bool average) {
  const bool half_pixel = c.opset() >= 16 && choice(c, "coordinate_transformation_mode",
                                                    {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto edge = [&](int column) {
    return (regions.at(1, column) * c.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0)).placed(0, 3);
  };
  const Expr extent = edge(first + 2) - edge(first);
  const Expr bin = (half_pixel ? extent : maximum(extent, 1)) / bins;
  const int64_t ratio = c.integer("sampling_ratio", 0);
  const Expr samples = ratio > 0 ? ExprOrNumber(ratio).beside(bin) : bin.apply(Fn::Ceil);
  const Dim most = ratio > 0 ? positive(c, "sampling_ratio") : largest(c, samples);
  // A region with fewer samples than the most repeats its last, which an average must leave out.
  const Expr number = counting(c.b, most).to(bin->dtype());
  const Expr divisor = maximum(samples, 1);
  const Expr position = edge(first) + counting(c.b, bins, 1, 3).to(bin->dtype()) * bin +
                        (minimum(number, divisor - 1) + 0.5) * bin / divisor;
  const Expr counts = (position >= -1) & (position <= size) & (average ? number < samples : samples > 0);
  const Taps taps = linear_taps(clamp(position, 0, size - 1));
  const Expr weights =
      where(counts.unsqueeze(-1), average ? taps.weights / divisor.unsqueeze(-1) : taps.weights, 0);
  const Dims shape = {regions->dim(0), bins, 2 * most};
  return {minimum(taps.cells, size - 1).reshape(shape), weights.reshape(shape)};
}

void roi_align(Context& c) {
  const Expr image = input(c, 0, 4).widened().move_axis(1, -1);
  const Expr regions = input(c, 1, 2).widened();
  const bool average = choice(c, "mode", {"avg", "max"}) == "avg";
  const Taps rows = aligned_taps(c, regions, 1, positive(c, "output_height", 1), image->dim(1), average);
  const Taps columns = aligned_taps(c, regions, 0, positive(c, "output_width", 1), image->dim(2), average);
  const Taps taps = over_image(image, index_input(c, 2).reshape({regions->dim(0)}), rows, columns);
  const Expr y = average ? sample_rows(pixel_rows(image), taps)
                         : (pixel_rows(image).gather(taps.cells, 0) * taps.weights.unsqueeze(-1))
                               .reduce(Reduction::Max, {3})
                               .squeeze(3);
  c.set_output(y.move_axis(-1, 1).to(c.input(0)->dtype()));
}

/// The cells of each bin along one axis, the last repeated as need be, with weight 0 where it has none.
Taps bin_cells(const Context& c, const Expr& regions, int first, int64_t bins, const Dim& size) {
  const auto edge = [&](int column) {
    const Expr exact = regions.at(1, column).placed(0, 3) * c.real("spatial_scale", 1);
    return (exact.apply(Fn::Abs) + 0.5).apply(Fn::Floor) * exact.apply(Fn::Sign);
  };
  const Expr bin = maximum(edge(first + 2) - edge(first) + 1, 1) / bins;
  const Expr number = counting(c.b, bins, 1, 3).to(bin->dtype());
  const Expr start = clamp(((number * bin).apply(Fn::Floor) + edge(first)).to(DType::I64), 0, size);
  const Expr end = clamp((((number + 1) * bin).apply(Fn::Ceil) + edge(first)).to(DType::I64), 0, size);
  return {maximum(minimum(start + counting(c.b, largest(c, end - start)), end - 1), 0),
          (start < end).to(bin->dtype())};
}

void max_roi_pool(Context& c) {
  const Expr image = input(c, 0, 4).move_axis(1, -1);
  const Expr regions = input(c, 1, 2).widened();
  const Shape& bins = c.integers("pooled_shape");
  expect_count("attribute pooled_shape", bins.size(), 2);
  const Taps rows = bin_cells(c, regions, 2, bins[0], image->dim(1));
  const Taps taps = over_image(image, regions.at(1, 0).to(DType::I64), rows,
                               bin_cells(c, regions, 1, bins[1], image->dim(2)));
  const Expr maxima = pixel_rows(image).gather(taps.cells, 0).reduce(Reduction::Max, {3}).squeeze(3);
  c.set_output(where(taps.weights > 0, maxima, 0).move_axis(-1, 1));
}

constexpr Operator kTable[] = {
    {"MaxRoiPool", max_roi_pool, {2, "pooled_shape spatial_scale"}},
    {"NonMaxSuppression", non_max_suppression, {5, "center_point_box"}},
    {"RoiAlign", roi_align, {3, "mode output_height output_width sampling_ratio spatial_scale"}},
    {"RoiAlign",
     roi_align,
     {3, "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"},
     16},
};

}  // namespace

Operators detection_operators() { return kTable; }

}  // namespace unbent::onnx
