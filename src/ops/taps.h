#pragma once

#include "ops/expr.h"

// Interpolation as weighted sums of whole rows, which the Resample primitive computes.

namespace unbent::ops {

/// For each sample, along the last axis: the int64 cells that it reads, and their weights.
struct Taps {
  Expr cells;
  Expr weights;
};

/// The weight of a cell at a distance from a sample.
Expr linear_weight(const Expr& distance);
Expr cubic_weight(const Expr& distance, double coefficient);

/// The `count` cells around each position, an even number, which may lie outside the image.
Taps taps_around(const Expr& position, const Dim& count, FunctionRef<Expr(const Expr& distance)> weight);
Taps linear_taps(const Expr& position);

Taps single_tap(const Expr& cell, DType dtype);

/// A zero past the end of each spatial axis of [N, spatial..., C], for `outside_past_end`.
Expr with_zero_edge(const Expr& x);
/// Sends the cells outside an axis of `size` to the one just past it.
Taps outside_past_end(const Taps& taps, const Dim& size);

/// Each pair of a tap of `outer` and one of `inner`, as row-major cells where the inner axis has `size`.
Taps crossed(const Taps& outer, const Taps& inner, const Dim& size);

/// From [N, spatial..., C] to a table with a row for each pixel.
Expr pixel_rows(const Expr& x);

/// From a table [rows, width], the samples as [..., width].
Expr sample_rows(const Expr& table, const Taps& taps);

}  // namespace unbent::ops
