#pragma once

#include <vector>

#include "kernels/cpu/geometry.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// Output i is the sum over t of weights[i, t] times element cells[i, t] of an axis.
struct AxisTaps {
  /// Indices are int64 [outputs, taps] or, with no weights, [outputs]. They may count from the end; one that
  /// is out of range throws Error.
  AxisTaps(const Strided& indices, const float* dense_weights, int64_t size);

  int64_t size;
  int64_t outputs;
  int64_t taps;
  std::vector<int64_t> cells;
  /// If null, each output is a copy of its one cell.
  const float* weights;
};

/// Applies taps to lines of pixels, each of `width` floats.
class LineBlend {
 public:
  /// It will be used for so many `lines`.
  LineBlend(const AxisTaps& taps, int64_t width, int64_t lines);

  /// Tasks that share a line should start at a multiple of this.
  static constexpr int64_t kGrain = 16;

  /// `out` is where the whole line goes.
  void operator()(const float* x, Interval outputs, float* out) const;

  /// For pixels too narrow to fill a vector: one tap of kGrain floats of a line.
  struct Lanes {
    int32_t offsets[kGrain];
    float weights[kGrain];
    /// Of the offsets.
    int32_t least = INT32_MAX;
    int32_t most = 0;
  };

 private:
  const AxisTaps& taps_;
  int64_t width_;
  std::vector<Lanes> lanes_;
};

/// One output of `width` floats, from rows that are `width` apart. Null weights copy one row.
void blend_rows(const float* x, const int64_t* cells, const float* weights, int64_t taps, int64_t width,
                float* out);

}  // namespace unbent::kernels
