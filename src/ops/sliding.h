#pragma once

#include "base/shape.h"
#include "ops/window.h"

// What convolutions and pools share.

namespace unbent::ops {

/// Checks a window over x [N, spatial..., C], with no pad below `lowest_pad`.
void check_window(Inference& in, const Window& window, const Fact& x, int64_t lowest_pad = 0);

/// Check the first two inputs as those of a Conv and a ConvTranspose, and give the shape of the result.
Dims convolved_shape(Inference& in, const Window& window, int64_t groups);
Dims transposed_convolved_shape(Inference& in, const Window& window, int64_t groups);

/// Whether each output sees just the input at its own position.
bool is_pointwise(const Window& window);

/// The distance from a window's first cell to just past its last.
inline int64_t span_of(const Window& window, size_t axis) {
  return window.along(static_cast<int>(axis) + 1)->span();
}

/// A window as it slides over an image [N, spatial..., C] in one run.
class Slider {
 public:
  Slider(const Evaluation& call, const Window& window, const Shape& image);

  /// Visits the cells of the window at `place` [n, position...] that lie in the image. `tap` counts in the
  /// window and `pixel` in [N, spatial...], both in row-major order.
  void for_each_cell(Extents place, FunctionRef<void(int64_t tap, int64_t pixel)> visit) const;

  /// How many cells of that window lie in the padded image.
  double padded_cells(Extents place) const;

 private:
  /// The first tap along `axis` that lies at `coordinate` or later, or the window's size.
  int64_t first_tap(size_t axis, int64_t position, int64_t coordinate) const;

  const Window& window_;
  Shape sizes_;
  Shape before_;
  Shape after_;
};

}  // namespace unbent::ops
