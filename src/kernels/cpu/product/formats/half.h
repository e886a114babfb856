#pragma once

#include <unbent/dtype.h>

#include "kernels/cpu/product/formats/narrow.h"

namespace unbent::kernels {

/// Some columns of float16 or bfloat16, with any strides and alignment.
struct HalfColumns {
  const std::byte* at(int64_t row, int64_t column) const {
    return data + (row * row_stride + column * column_stride) * kHalfBytes;
  }

  const std::byte* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  int64_t count = 0;
};

/// Consecutive panels of float16 or bfloat16, with the bits that the model has.
class HalfWeights final : public NarrowWeights {
 public:
  static const Tile& tile_for(DType dtype) {
    return best_tile(Left::Floats, dtype == DType::F16 ? Right::Float16 : Right::Bfloat16);
  }

  /// The parts stand side by side, and hold what the tile takes. Column j is multiplied by column_scales[j],
  /// if there are any.
  HalfWeights(std::span<const HalfColumns> parts, int64_t depth, const float* column_scales, const Tile& tile,
              ThreadPool& pool);

  void describe(const LeftOperand& a, Strip& strip) const override;
  const std::byte* panel(int64_t column) const override {
    return memory_.get() + column * depth() * kHalfBytes;
  }

 private:
  void widen_panel(int64_t column, OutputRows to) const override;

  std::shared_ptr<std::byte> memory_;
  /// Apart, since a scaled weight would not fit a half.
  std::vector<float> scales_;
};

}  // namespace unbent::kernels
