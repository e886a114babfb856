#pragma once

#include <optional>
#include <vector>

#include "kernels/cpu/product/formats/float32.h"

namespace unbent::kernels {

/// For products of about fp16's accuracy, in scaled int16. docs/kernels.md explains the scheme and its bound.
class Int16Weights final : public PackedWeights {
 public:
  /// Whether such weights make products of this size faster on the active target.
  static bool pays_off(int64_t depth, int64_t columns);
  /// Nothing if some column would miss the bound on its error, or is not finite.
  static std::optional<Int16Weights> round(const Float32Weights& exact, ThreadPool& pool,
                                           const Tile& tile = best_tile(Left::Int16, Right::Int16));

  Method method(const LeftOperand& a, int64_t rows) const override;
  void describe(const LeftOperand& /*a*/, Strip& strip) const override { strip.depth = words(); }
  const std::byte* panel(int64_t column) const override { return pairs_.panel(column); }
  int64_t prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                       int64_t* refused) const override;

 private:
  Int16Weights(const Float32Weights& exact, const Tile& tile, ThreadPool& pool);

  int64_t words() const { return std::ssize(balance_) / 2; }

  const Tile* tile_;
  /// For the rows that miss the bound.
  Float32Weights exact_;
  /// Weights are divided by these, one for each depth, and inputs multiplied.
  std::vector<float> balance_;
  /// The words of Right::Int16.
  Float32Weights pairs_;
};

}  // namespace unbent::kernels
