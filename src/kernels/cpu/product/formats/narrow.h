#pragma once

#include <string>

#include "kernels/cpu/product/formats/choice.h"

namespace unbent::kernels {

/// Weights that stand for float32 ones, and are held in fewer bits. For few rows, their own tile widens them
/// in registers. For many, each panel is made float32 as it is used.
class NarrowWeights : public PackedWeights {
 public:
  NarrowWeights(const NarrowWeights&) = delete;
  NarrowWeights& operator=(const NarrowWeights&) = delete;

  /// Lets products of many rows take int16, whose panels are made as they are used too.
  void offer_int16(const Shortcuts& shortcuts, ThreadPool& pool);
  /// As a FloatSource writes.
  void operator()(int64_t first, int64_t count, OutputRows panel) const;

  std::string_view name() const final { return name_; }
  const PackedWeights& for_rows(int64_t rows) const final;
  Method method(const LeftOperand& a, int64_t rows) const override;
  int64_t prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                       int64_t* refused) const override;
  void expand_panel(int64_t column, std::byte* to) const final;

 protected:
  /// The tile's panels are as wide as those of float32.
  NarrowWeights(std::string_view name, int64_t depth, int64_t columns, const Tile& tile);

  const Tile& tile() const { return *tile_; }

 private:
  /// Writes the whole panel that starts at `column`, with zeros past the last column.
  virtual void widen_panel(int64_t column, OutputRows to) const = 0;

  std::string name_;
  const Tile* tile_;
  std::unique_ptr<const PackedWeights> int16_;
};

}  // namespace unbent::kernels
