#include "ops/boxes.h"

#include "ir/storable.h"
#include "ops/inference.h"
#include "ops/taps.h"

// The decomposition gives every bin as many taps as the largest has.

namespace unbent::ops {
namespace {

/// The largest of some counts [boxes, bins, 1], or 1 if that is more.
Dim largest(const Expr& counts) {
  return max(
      counts.builder().contents_of(counts.to(DType::I64).reduce(Reduction::Max, {0, 1, 2}).reshape({}))[0],
      1);
}

/// Along one axis.
struct Bins {
  /// [boxes, bins, taps]
  Taps taps;
  /// Whether each has any, as [boxes, bins or 1, 1].
  Expr are_filled;
};

/// From the taps [boxes, bins, taps] of each axis to those [boxes, rows, columns, taps] of the image.
Taps over_image(const Expr& image, Value* batch, const Taps& rows, const Taps& columns) {
  const Expr first_row = counting(image.builder(), image->dim(0)).gather(batch, 0) * image->dim(1);
  return crossed({(rows.cells + first_row.placed(0, 3)).unsqueeze(2), rows.weights.unsqueeze(2)},
                 {columns.cells.unsqueeze(1), columns.weights.unsqueeze(1)}, image->dim(2));
}

/// Along one axis of `size`, where the boxes' extents are in columns `first` and `first + 2`.
Bins sampled_bins(const PoolBoxes& op, const Expr& boxes, int first, int64_t bins, const Dim& size) {
  Builder& b = boxes.builder();
  const bool average = op.kind == BoxPooling::Average;
  const auto edge = [&](int column) {
    return (boxes.at(1, column) * double{op.scale} - (op.half_pixel ? 0.5 : 0)).placed(0, 3);
  };
  const Expr extent = edge(first + 2) - edge(first);
  const Expr bin = (op.half_pixel ? extent : maximum(extent, 1)) / bins;
  const Expr samples = op.samples > 0 ? ExprOrNumber(op.samples).beside(bin) : bin.apply(Fn::Ceil);
  const Dim most = op.samples > 0 ? op.samples : largest(samples);
  // A box with fewer samples than the most repeats its last, which an average must leave out.
  const Expr number = counting(b, most).to(bin->dtype());
  const Expr divisor = maximum(samples, 1);
  const Expr position = edge(first) + counting(b, bins, 1, 3).to(bin->dtype()) * bin +
                        (minimum(number, divisor - 1) + 0.5) * bin / divisor;
  const Expr counts = (position >= -1) & (position <= size) & (average ? number < samples : samples > 0);
  const Taps taps = linear_taps(clamp(position, 0, size - 1));
  const Expr weights =
      where(counts.unsqueeze(-1), average ? taps.weights / divisor.unsqueeze(-1) : taps.weights, 0);
  const Dims shape = {boxes->dim(0), bins, 2 * most};
  return {{minimum(taps.cells, size - 1).reshape(shape), weights.reshape(shape)}, (samples > 0).with_rank(3)};
}

/// The same for whole cells, of which the last is repeated as need be.
Bins whole_bins(const PoolBoxes& op, const Expr& boxes, int first, int64_t bins, const Dim& size) {
  Builder& b = boxes.builder();
  const auto edge = [&](int column) {
    const Expr exact = boxes.at(1, column).placed(0, 3) * double{op.scale};
    return (exact.apply(Fn::Abs) + 0.5).apply(Fn::Floor) * exact.apply(Fn::Sign);
  };
  const Expr bin = maximum(edge(first + 2) - edge(first) + 1, 1) / bins;
  const Expr number = counting(b, bins, 1, 3).to(bin->dtype());
  const Expr start = clamp(((number * bin).apply(Fn::Floor) + edge(first)).to(DType::I64), 0, size);
  const Expr end = clamp((((number + 1) * bin).apply(Fn::Ceil) + edge(first)).to(DType::I64), 0, size);
  const Expr cells = maximum(minimum(start + counting(b, largest(end - start)), end - 1), 0);
  return {{cells, ExprOrNumber(1).beside(bin).with_rank(3)}, start < end};
}

}  // namespace

bool PoolBoxes::is_common(const Values& inputs) {
  return inputs[0]->dtype() == DType::F32 && inputs[1]->dtype() == DType::F32;
}

Facts PoolBoxes::infer(Inference& in) const {
  expect_tensors(in, 3);
  expect_floats(in[0]);
  expect_floats(in[1]);
  expect_dtype(in[2], DType::I64, "the batch indices");
  expect_rank(in[0], 4, "the image");
  expect_rank(in[1], 2, "the boxes");
  expect_rank(in[2], 1, "the batch indices");
  agree(in, 4, in[1].shape[1], "the coordinates of a box");
  require_within(in, rows, 1, INT32_MAX, "the height of the output");
  require_within(in, columns, 1, INT32_MAX, "the width of the output");
  require_within(in, samples, 0, INT32_MAX, "the sampling ratio");
  const Dim count = agree(in, in[1].shape[0], in[2].shape[0], "the number of batch indices");
  return {tensor_fact(in[0].dtype, {count, rows, columns, in[0].shape[3]})};
}

Values PoolBoxes::decompose(Builder& b, const Values& inputs) const {
  const Expr image(b, inputs[0]);
  const Expr boxes(b, inputs[1]);
  const auto along = kind == BoxPooling::LargestPixel ? whole_bins : sampled_bins;
  const Bins down = along(*this, boxes, 1, rows, image->dim(1));
  const Bins across = along(*this, boxes, 0, columns, image->dim(2));
  const Taps taps = over_image(image, inputs[2], down.taps, across.taps);
  const auto largest_term = [&] {
    const Expr terms =
        pixel_rows(image).gather(taps.cells, 0) * taps.weights.to(image->dtype()).unsqueeze(-1);
    return terms.reduce(Reduction::Max, {3}).squeeze(3);
  };
  return {where(down.are_filled.unsqueeze(2) & across.are_filled.unsqueeze(1),
                kind == BoxPooling::Average ? sample_rows(pixel_rows(image), taps) : largest_term(), 0)};
}

const Storable kStorable{PoolBoxes(BoxPooling::Average, 1, 1, 1)};

}  // namespace unbent::ops
