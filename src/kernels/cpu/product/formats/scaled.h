#pragma once

#include "kernels/cpu/product/formats/float32.h"
#include "kernels/cpu/product/formats/scaling.h"

namespace unbent::kernels {

/// Float32 weights for a shortcut: paired products, int16 ones, or both. docs/kernels.md has the schemes and
/// their bounds. The rows that it refuses meet weights that are made float32 again, a panel at a time.
class ScaledWeights final : public PackedWeights {
 public:
  /// Null if some column is not resolved or not finite. `tile` is for Right::Scaled, and `gains`
  /// (resolution.h) may be estimates. Weights with the same gains and tile can share their prepared rows.
  static std::unique_ptr<ScaledWeights> pack(const FloatSource& source, std::span<const float> gains,
                                             const Tile& tile, ThreadPool& pool);
  /// With gains from a sample of the columns.
  static std::unique_ptr<ScaledWeights> pack(const FloatSource& source, const Tile& tile, ThreadPool& pool);

  ScaledWeights(const ScaledWeights&) = delete;
  ScaledWeights& operator=(const ScaledWeights&) = delete;

  /// As a FloatSource writes, for a panel of the float32 tile. Paired floats come back as they were, and int16
  /// within 1/64 of each weight.
  void restore(int64_t first, int64_t count, OutputRows panel) const;

  std::string_view name() const override;
  Method method(const LeftOperand& a, int64_t rows) const override;
  void describe(const LeftOperand& /*a*/, Strip& strip) const override { strip.depth = scaling_.words; }
  const std::byte* panel(int64_t column) const override {
    return memory_.get() + std::min(column, round_up(columns(), lanes())) * (scaling_.words + 2) * kWordBytes;
  }
  int64_t prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                       int64_t* refused) const override;

 private:
  class Restored;

  ScaledWeights(const FloatSource& source, std::span<const float> gains, const Tile& tile);

  int64_t lanes() const { return tile_->forms[0].columns; }
  int64_t width_at(int64_t first) const { return std::min(tile_->columns, round_up(columns() - first, lanes())); }

  const Tile* tile_;
  std::vector<float> balance_;
  Scaling scaling_;
  std::shared_ptr<std::byte> memory_;
  /// Of each panel.
  std::vector<std::vector<FaintWeight>> faint_;
  std::unique_ptr<const PackedWeights> restored_;
};

}  // namespace unbent::kernels
