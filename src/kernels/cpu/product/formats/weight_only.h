#pragma once

#include "kernels/cpu/product/formats/narrow.h"

namespace unbent::kernels {

/// Weights (code - zero) * scale, as a model holds them.
struct QuantisedBlocks {
  bool is_zero(int64_t row, int64_t column) const;

  ByteMatrix codes;
  /// Of a code: 2, 4 or 8.
  int bits = 8;
  /// Whether each byte holds several rows, the first in its low bits.
  bool is_packed = false;
  /// How many rows share a scale and a zero point: a multiple of 8.
  int64_t block = 0;
  /// [blocks, columns]
  StridedMatrix scales;
  StridedMatrix zeros;
};

/// For products with floats, in 4 or 8 bits a weight.
class WeightOnlyWeights final : public NarrowWeights {
 public:
  /// If `rounds_rows`, products are of integers: each run of RoundedRun::kLength inputs is rounded to a
  /// multiple of 1/127 of its largest magnitude. Blocks and the depth are then whole runs.
  static const Tile& tile_for(int bits, bool rounds_rows);

  /// `depth` is a multiple of 8. Column j is multiplied by column_scales[j], if there are any.
  WeightOnlyWeights(const QuantisedBlocks& source, int64_t depth, int64_t columns, const float* column_scales,
                    const Tile& tile, ThreadPool& pool);

  Method method(const LeftOperand& a, int64_t rows) const override;
  void describe(const LeftOperand& a, Strip& strip) const override;
  const std::byte* panel(int64_t column) const override {
    return memory_.get() + column * panel_rows_ * kWordBytes;
  }
  int64_t prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                       int64_t* refused) const override;

 private:
  int bits() const { return tile().right == Right::Codes8 ? 8 : 4; }
  void pack_panel(const QuantisedBlocks& source, Interval columns, const float* column_scales) const;
  void widen_panel(int64_t column, OutputRows to) const override;

  int64_t block_;
  /// If not, every weight has the common zero point.
  bool has_zero_rows_ = false;
  float common_zero_;
  int64_t panel_rows_ = 0;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace unbent::kernels
