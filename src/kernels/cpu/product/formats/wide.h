#pragma once

#include "kernels/cpu/product/formats/packed_weights.h"
#include "kernels/cpu/strided.h"

namespace unbent::kernels {

/// Float64, int32 or int64. Its columns are words, as Right::Wide has them, and so are those of a result. The
/// left operand must lie in rows.
class WideWeights final : public PackedWeights {
 public:
  static int64_t bytes_for(DType dtype, int64_t depth, int64_t columns);

  /// Packs a matrix into `room`, which has so many bytes and outlives these.
  WideWeights(const Strided& source, std::byte* room, ThreadPool& pool);

  std::string_view name() const override { return "wide"; }
  Method method(const LeftOperand& /*a*/, int64_t /*rows*/) const override { return {tile_, 48, 96}; }
  void describe(const LeftOperand& /*a*/, Strip& strip) const override { strip.depth = depth(); }
  const std::byte* panel(int64_t column) const override { return panels_ + column * depth() * kWordBytes; }
  int64_t prepare_rows(const LeftOperand& /*a*/, Interval /*rows*/, RowsOf<std::byte> /*to*/,
                       int64_t* /*refused*/) const override {
    return 0;
  }

 private:
  const Tile* tile_;
  const std::byte* panels_;
};

}  // namespace unbent::kernels
