#pragma once

#include <vector>

#include "kernels/cpu/product/formats/packed_weights.h"

namespace unbent::kernels {

/// For products of bytes that are exact in int32. Weights are laid out, and rows made signed or unsigned, as
/// the tile's line in tiles.inc asks.
class Int8Weights final : public PackedWeights {
 public:
  static bool suits(const Tile& tile) {
    return tile.left == Left::UnsignedBytes || tile.left == Left::SignedBytes;
  }
  static const Tile& usual_tile() {
    return best_tile([](const Tile& each) { return suits(each); });
  }

  /// Stands for source - zeros, with one zero point for each column. `depth` is below 2^31. Only weights
  /// that last share huge pages with others.
  Int8Weights(ByteMatrix source, const int64_t* zeros, int64_t depth, int64_t columns, ThreadPool& pool,
              const Tile& tile = usual_tile(), bool lasts = true);

  std::string_view name() const override { return "int8"; }
  Method method(const LeftOperand& a, int64_t rows) const override;
  void describe(const LeftOperand& a, Strip& strip) const override;
  const std::byte* panel(int64_t column) const override {
    return memory_.get() + starts_[column / tile_->columns];
  }
  int64_t prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                       int64_t* refused) const override;

 private:
  bool flips(const LeftOperand& a) const {
    return a.quantised.is_signed != (tile_->left == Left::SignedBytes);
  }

  const Tile* tile_;
  /// Whether some column's zero point could not be taken into its weights.
  bool has_zeros_ = false;
  /// Of each panel, and of their end.
  std::vector<int64_t> starts_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace unbent::kernels
