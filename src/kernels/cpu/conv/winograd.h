#pragma once

#include "kernels/cpu/geometry.h"
#include "kernels/cpu/product/epilogue.h"
#include "kernels/cpu/product/formats/scaled.h"

// Winograd's method, along the last two axes where their windows are three wide and move by one. A *square*
// of outputs, with a side of 2 or 4 along each such axis, takes a product for each of its *cells*: two more
// than the side, along each. The taps along other axes are *layers*, which lie side by side with the
// channels.

namespace unbent::kernels {

/// Of a square. An axis that is not transformed has 1.
struct Sides {
  static Sides along(const Geometry& geometry, int side) {
    const auto side_of = [=](const WindowAxis& axis) {
      return axis.size == 3 && axis.stride == 1 && axis.dilation == 1 ? side : 1;
    };
    return {side_of(geometry.y), side_of(geometry.x)};
  }
  static constexpr int span_of(int side) { return side == 1 ? 1 : side + 2; }

  int cells() const { return span_of(down) * span_of(across); }
  int64_t layers(const Geometry& geometry) const {
    return geometry.taps() / (down > 1 ? 3 : 1) / (across > 1 ? 3 : 1);
  }
  int64_t squares(const Geometry& geometry) const {
    return geometry.batch * geometry.z.output * ceil_div(geometry.y.output, down) *
           ceil_div(geometry.x.output, across);
  }
  bool operator==(const Sides&) const = default;

  int down;
  int across;
};

struct WinogradWeights {
  struct Kind {
    bool operator==(const Kind&) const = default;

    /// Equal, or 4 and 1.
    Sides sides;
    /// Of the window.
    int64_t height;
    int64_t width;
    /// If set, the sides are 4, there is one layer, and the cells are made anew at each use.
    bool fresh;
  };

  /// `direct` has rows of [taps, channels], is plain or scaled, and outlives these.
  WinogradWeights(const Kind& kind, const PackedWeights& direct, int64_t channels, bool half,
                  ThreadPool& pool);

  Kind kind;
  const PackedWeights* direct;
  /// For each layer and channel, as product/resolution.h has them.
  std::vector<float> gains;
  /// With rows of [layers, channels]. All have one format, and take the same prepared rows.
  std::vector<std::unique_ptr<const PackedWeights>> cells;
};

/// An estimate, as `product_time` gives.
double winograd_time(Sides sides, const Geometry& geometry, int64_t inputs, int64_t outputs, bool half);

/// Whether fresh weights beat every other method.
bool favours_fresh_weights(const Geometry& geometry, int64_t inputs, int64_t outputs);

struct WinogradCall {
  const float* images;
  /// A vector's worth or more.
  int64_t channels;
  const Geometry& geometry;
  const WinogradWeights& weights;
  const Epilogue& epilogue;
  /// Computes these outputs by the direct method. It gets each square that the transforms would not resolve:
  /// they spread the rounding of a huge pixel, an inf or a NaN to outputs whose windows do not hold it.
  FunctionRef<void(Interval pixels, Interval columns)> directly;
};

void winograd(const WinogradCall& call, ThreadPool& pool);

}  // namespace unbent::kernels
