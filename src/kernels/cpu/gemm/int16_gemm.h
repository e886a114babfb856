#pragma once

#include <optional>
#include <vector>

#include "kernels/cpu/gemm/gemm.h"

// Products of about fp16's accuracy, in scaled int16. docs/kernels.md explains the scheme and its bound.

namespace unbent::kernels {

struct Int16Matrix {
  /// Whether such weights make products of this size faster on the active target.
  static bool pays_off(int64_t depth, int64_t columns);
  /// Nothing if some column would miss the bound on its error, or is not finite.
  static std::optional<Int16Matrix> narrow(const PackedMatrix& exact, ThreadPool& pool);

  /// For the rows that miss the bound.
  PackedMatrix exact;
  /// Each float holds two int16.
  PackedMatrix pairs;
  /// Weights are divided by these, one for each depth, and inputs multiplied.
  std::vector<float> balance;
  std::vector<float> column_scales;
};

void gemm(Rows a, int64_t rows, const Int16Matrix& b, const Epilogue& epilogue, OutputRows out,
          ThreadPool& pool, Tiling tiling = Tiling::Modelled);

}  // namespace unbent::kernels
