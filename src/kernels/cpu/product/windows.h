#pragma once

#include "base/memory.h"
#include "kernels/cpu/product/rows.h"
#include "kernels/cpu/product/tiles/tile.h"

namespace unbent::kernels {

/// The patches of some pixels, for a tile that gathers. Each input row that a line of those pixels needs is
/// copied once, with its padding, and the windows overlap in that copy as they do in the image.
class Windows {
 public:
  /// Whether `a` is patches of whole words, which overlap enough.
  static bool suit(const LeftOperand& a, int64_t depth);
  /// About what each pixel adds to the copy.
  static int64_t row_bytes(const LeftOperand& a, int64_t depth);

  Windows(const LeftOperand& a, Interval rows, int64_t depth);

  /// Sets the strip's rows, their offsets and its depth.
  void describe(Strip& strip) const;

 private:
  void copy_line(const LeftOperand& a, int64_t line, Interval outputs, int64_t place) const;

  int64_t pixel_size_;
  /// Of the copy, which has a row for each tap along z and y.
  int64_t stride_;
  int64_t words_;
  Scratch corners_;
  Scratch offsets_;
  Scratch copy_;
};

}  // namespace unbent::kernels
