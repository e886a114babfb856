#include "kernels/cpu/product/rows.h"

#include "base/cancellation.h"

namespace unbent::kernels {
namespace {

// Sizes here count bytes, so one im2col serves every dtype.

Interval overlap(Interval a, Interval b) {
  const int64_t begin = std::clamp(a.begin, b.begin, b.end);
  return {begin, std::clamp(a.end, begin, b.end)};
}

/// The outputs whose windows hold no padding.
Interval inner_outputs(const WindowAxis& x) {
  return {x.outputs_inside(0).begin, x.outputs_inside(x.size - 1).end};
}

/// Copies from one input row to the patches of `outputs`, which start at `to`.
void copy_taps(RowsOf<const std::byte> row, int64_t pixel_size, const WindowAxis& x, Interval outputs,
               Interval inner, RowsOf<std::byte> to) {
  const auto copy = [&](Interval part, int64_t tap, int64_t taps) {
    if (part.size() == 0) return;
    copy_runs({row.row(x.position(part.begin, tap)), row.stride * x.stride}, part.size(), taps * pixel_size,
              to.from(part.begin - outputs.begin, tap * pixel_size));
  };
  if (x.dilation != 1 || row.stride != pixel_size) {
    for (int64_t tap = 0; tap < x.size; ++tap) copy(overlap(x.outputs_inside(tap), outputs), tap, 1);
    return;
  }
  const auto copy_clipped = [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Interval taps = x.taps_inside(index);
      if (taps.size() > 0) copy({index, index + 1}, taps.begin, taps.size());
    }
  };
  copy_clipped(outputs.begin, inner.begin);
  copy(inner, 0, x.size);
  copy_clipped(inner.end, outputs.end);
}

void im2col(const LeftOperand& a, Interval pixels, int64_t patch_size, RowsOf<std::byte> to) {
  const Geometry& geometry = *a.windows;
  const int64_t width = geometry.x.output;
  const int64_t pixel_size = patch_size / geometry.taps();
  const Interval whole = inner_outputs(geometry.x);
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const Line line = geometry.line(pixel / width);
    const Interval outputs{pixel % width, std::min(width, pixel % width + pixels.end - pixel)};
    const Interval inner = overlap(whole, outputs);
    const bool rows_inside = geometry.z.taps_inside(line.z).size() == geometry.z.size &&
                             geometry.y.taps_inside(line.y).size() == geometry.y.size;
    const Interval unpadded = rows_inside ? inner : Interval{outputs.begin, outputs.begin};
    const RowsOf<std::byte> patches = to.from(pixel - pixels.begin, 0);
    for (const Interval edge :
         {Interval{outputs.begin, unpadded.begin}, Interval{unpadded.end, outputs.end}}) {
      for (int64_t index = edge.begin; index < edge.end; ++index)
        std::memset(patches.row(index - outputs.begin), a.quantised.zero, patch_size);
    }
    geometry.for_each_input_row(line, [&](int64_t tap, int64_t first) {
      copy_taps(a.bytes.from(first, 0), pixel_size, geometry.x, outputs, inner,
                patches.from(0, tap * pixel_size));
    });
    pixel += outputs.size();
  }
}

}  // namespace

LeftOperand LeftOperand::patches(const Geometry& geometry, int64_t first) const {
  LeftOperand result = *this;
  if (geometry.z.is_pointwise() && geometry.y.is_pointwise() && geometry.x.is_pointwise()) {
    result.bytes = bytes.from(first, 0);
  } else {
    result.windows = &geometry;
    result.first_pixel = first;
  }
  return result;
}

void LeftOperand::write(Interval range, int64_t depth, RowsOf<std::byte> to) const {
  constexpr int64_t kBetweenPolls = 1 << 20;
  if (depth == 0) return;
  const int64_t most = range.size() * depth <= kBetweenPolls ? range.size() : kBetweenPolls / depth + 1;
  for (int64_t row = range.begin; row < range.end; row += most) {
    if (row > range.begin) poll_cancellation();
    const int64_t count = std::min(most, range.end - row);
    const RowsOf<std::byte> part = to.from(row - range.begin, 0);
    if (windows != nullptr) {
      im2col(*this, {first_pixel + row, first_pixel + row + count}, depth * element_size, part);
    } else if (column_stride == 1) {
      copy_runs(bytes.from(row, 0), count, depth * element_size, part);
    } else {
      const Rows floats = as_rows_of<const float>(bytes);
      copy_matrix({floats.row(row), floats.stride, column_stride}, count, depth, as_rows_of<float>(part));
    }
  }
}

}  // namespace unbent::kernels
