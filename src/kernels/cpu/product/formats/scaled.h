#pragma once

#include <optional>

#include "kernels/cpu/product/formats/float32.h"
#include "kernels/cpu/product/formats/scaling.h"

namespace unbent::kernels {

/// Float32 weights for a shortcut: paired products, int16 ones, or both. docs/kernels.md has the schemes and
/// their bounds. What the shortcut cannot take is multiplied plainly, by weights that are made float32 again.
class ScaledWeights final : public PackedWeights {
 public:
  /// Columns that stay plain, since they do not look trained or are not resolved. The panels have zeros
  /// there.
  struct Odd {
    /// In order.
    std::vector<int64_t> columns;
    /// With more, packing gives up.
    int64_t most = 0;
  };

  /// `tile` is for Right::Scaled, and `gains` (resolution.h) may be estimates. Weights with the same gains
  /// and tile can share their prepared rows. Null if a gain is not finite, or too many columns are odd.
  static std::unique_ptr<ScaledWeights> pack(const FloatSource& source, std::span<const float> gains,
                                             const Tile& tile, Odd odd, ThreadPool& pool);
  /// With gains from a sample of the columns.
  static std::unique_ptr<ScaledWeights> pack(const FloatSource& source, const Tile& tile, Odd odd,
                                             ThreadPool& pool);

  ScaledWeights(const ScaledWeights&) = delete;
  ScaledWeights& operator=(const ScaledWeights&) = delete;

  const Scaling& scaling() const { return scaling_; }
  std::span<const int64_t> odd_columns() const { return odd_columns_; }
  const Float32Weights& odd_weights() const { return odd_weights_; }
  /// All the weights, as the plain tile takes them.
  const PackedWeights& restored() const { return *restored_; }

  /// As a FloatSource writes, for a panel of the float32 tile. Paired floats come back as they were, and
  /// int16 within 1/64 of each weight.
  void restore(int64_t first, int64_t count, OutputRows panel) const;
  /// The same for some depths, in order, and with any numbers for the odd columns. `places` has the row of
  /// each of those depths, and -1 for the others.
  void restore_depths(std::span<const uint16_t> depths, const int32_t* places, int64_t first, int64_t count,
                      OutputRows panel) const;

  std::string_view name() const override;
  Method method(const LeftOperand& a, int64_t rows) const override;
  void describe(const LeftOperand& /*a*/, Strip& strip) const override { strip.depth = scaling_.words; }
  const std::byte* panel(int64_t column) const override {
    return memory_.get() + std::min(column, round_up(columns(), lanes())) * stored_rows() * kWordBytes;
  }
  int64_t prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                       int64_t* refused) const override;
  void expand_panel(int64_t column, std::byte* to) const override;

 private:
  class Restored;

  ScaledWeights(const FloatSource& source, std::span<const float> gains, const Tile& tile);

  /// Takes a bit for each column that is known to be odd, and gives one for each that is.
  uint64_t pack_panel(const FloatSource& source, int64_t first, int64_t count, uint64_t odd);
  void pack_odd_columns(const FloatSource& source, ThreadPool& pool);

  int64_t panel_rows() const { return scaling_.words + 2; }
  /// With a source that lasts, only the scales.
  int64_t stored_rows() const { return source_ ? 1 : panel_rows(); }
  int64_t lanes() const { return tile_->forms[0].columns; }
  int64_t width_at(int64_t first) const {
    return std::min(tile_->columns, round_up(columns() - first, lanes()));
  }

  const Tile* tile_;
  std::optional<FloatSource> source_;
  std::vector<float> balance_;
  Scaling scaling_;
  std::shared_ptr<std::byte> memory_;
  /// Of each panel.
  std::vector<std::vector<FaintWeight>> faint_;
  std::vector<int64_t> odd_columns_;
  Float32Weights odd_weights_;
  std::unique_ptr<const PackedWeights> restored_;
};

}  // namespace unbent::kernels
