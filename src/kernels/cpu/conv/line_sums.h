#pragma once

#include <span>

#include "kernels/cpu/product/matrix.h"

// The arithmetic of LineConvolution.

namespace unbent::kernels {

/// A row of the input, with a plane for each channel, and the weights of its first tap.
struct SourceRow {
  const float* planes;
  const float* weights;
};

/// Where one tap of one channel lies within a SourceRow. Its weights for all outputs are side by side.
struct LineTerm {
  int64_t input;
  int64_t weights;
};

struct LineSums {
  std::span<const SourceRow> rows;
  std::span<const LineTerm> terms;
  /// Added to every term.
  LineTerm group;
  int64_t outputs;
  /// May be null.
  const float* bias;
  /// A row for each output.
  OutputRows to;
};

/// The floats in a vector.
int64_t line_lanes();
/// The outputs that are summed together.
int64_t line_outputs();

/// `width` is at least `line_lanes`. The last vector may overlap the one before it.
void sum_lines(const LineSums& sums, int64_t width);

}  // namespace unbent::kernels
