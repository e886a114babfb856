#pragma once

#include "kernels/cpu/gemm/epilogue.h"

namespace unbent::kernels {

/// Rows of a full register tile, on every target.
inline constexpr int64_t kTileRows = 6;

/// Up to this many rows, a tile has so few sums that it would wait for each one's latency.
inline constexpr int64_t kFewRows = 3;

/// Deeper products are summed in runs, since a long sum loses each new term's low bits.
inline constexpr int64_t kDeepestSum = 8192;
inline constexpr int64_t kSumRun = 1024;

/// A product that one thread computes.
struct Block {
  Rows a;
  /// Panels of [depth, panel_width()], `panel_stride` floats apart.
  const float* panels = nullptr;
  int64_t panel_stride = 0;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  Epilogue epilogue;
  OutputRows out;
  /// The panel that the caller needs next, which is fetched while the last one here is in use.
  const float* next_panel = nullptr;
  /// Sums even and odd depths apart, for at most kFewRows rows. That rounds differently, so all the blocks of
  /// a product must agree, or equal rows would give different bits.
  bool sums_in_two_sets = false;
  /// If set, each float of `a` and the panels holds two int16, and the int32 sums are multiplied by
  /// these. The column scales fill whole panels.
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
};

void multiply_block(const Block& block);

}  // namespace unbent::kernels
