#pragma once

#include <algorithm>
#include <array>

#include "base/shape.h"

namespace unbent::kernels {

/// The half-open range [begin, end).
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// The i in [0, count) for which 0 <= start + i * step < limit. `step` is positive.
inline Interval steps_within(int64_t start, int64_t step, int64_t count, int64_t limit) {
  const auto steps_below = [&](int64_t bound) {
    if (start >= bound) return int64_t{0};
    if (start + (count - 1) * step < bound) return count;
    return step == 1 ? bound - start : ceil_div(bound - start, step);
  };
  return {steps_below(0), steps_below(limit)};
}

/// How a window slides along one axis: tap t of output i reads input position(i, t).
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;

  bool is_pointwise() const { return size == 1 && stride == 1 && pad_before == 0 && output == input; }
  int64_t position(int64_t index, int64_t tap) const { return index * stride + tap * dilation - pad_before; }
  Interval taps_inside(int64_t index) const {
    return steps_within(position(index, 0), dilation, size, input);
  }
  Interval outputs_inside(int64_t tap) const { return steps_within(position(0, tap), stride, output, input); }
};

/// An output row: the pixels that differ only along the last axis.
struct Line {
  int64_t image;
  int64_t z;
  int64_t y;
};

/// A window over dense images [batch, z, y, x, channels]. Fewer axes leave the first ones at 1.
struct Geometry {
  int64_t batch = 1;
  WindowAxis z;
  WindowAxis y;
  WindowAxis x;

  int64_t taps() const { return z.size * y.size * x.size; }
  int64_t lines() const { return batch * z.output * y.output; }
  int64_t pixels() const { return lines() * x.output; }
  Line line(int64_t index) const {
    return {index / y.output / z.output, index / y.output % z.output, index % y.output};
  }

  /// Calls visit(first tap, first input pixel) for each input row that the windows of `line` cover.
  template <class Visit>
  void for_each_input_row(const Line& line, Visit visit) const {
    const Interval slices = z.taps_inside(line.z);
    const Interval rows = y.taps_inside(line.y);
    for (int64_t i = slices.begin; i < slices.end; ++i) {
      const int64_t slice = line.image * z.input + z.position(line.z, i);
      for (int64_t j = rows.begin; j < rows.end; ++j) {
        visit((i * y.size + j) * x.size, (slice * y.input + y.position(line.y, j)) * x.input);
      }
    }
  }
};

}  // namespace unbent::kernels
