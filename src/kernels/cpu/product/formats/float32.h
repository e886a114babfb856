#pragma once

#include <span>

#include "kernels/cpu/product/formats/packed_weights.h"

namespace unbent::kernels {

/// Writes `rows` rows of a panel, whose stride is its width: `columns` from `source`, then zeros.
void pack_panel(StridedMatrix source, int64_t rows, int64_t columns, OutputRows panel);

/// Multiplies each of the first `columns` columns by its scale.
void scale_panel(const float* scales, int64_t rows, int64_t columns, OutputRows panel);

/// Consecutive panels of [depth, panel_width()]. Copies are cheap and share the elements.
class Float32Weights final : public PackedWeights {
 public:
  /// Writes the panel that holds `count` columns from `first` on.
  using PanelWriter = FunctionRef<void(int64_t first, int64_t count, OutputRows panel)>;

  struct Columns {
    StridedMatrix source;
    int64_t count = 0;
  };

  Float32Weights() : PackedWeights(0, 0) {}

  /// Column j is multiplied by column_scales[j], if there are any.
  Float32Weights(StridedMatrix source, int64_t depth, int64_t columns, ThreadPool& pool,
                 const float* column_scales = nullptr);
  /// The parts side by side.
  Float32Weights(std::span<const Columns> parts, int64_t depth, ThreadPool& pool, const float* column_scales);
  Float32Weights(PanelWriter write, int64_t depth, int64_t columns, ThreadPool& pool);
  /// Borrows panels that outlive it.
  Float32Weights(const float* panels, int64_t depth, int64_t columns)
      : PackedWeights(depth, columns), panels_(panels) {}

  static int64_t panel_width() { return float_tile().columns; }

  /// The panel that starts at `column`.
  const float* floats(int64_t column) const { return panels_ + column * depth(); }
  /// Borrows `count` columns from the start of a panel on.
  Float32Weights slice(int64_t first, int64_t count) const { return {floats(first), depth(), count}; }

  Method method(const LeftOperand& a, int64_t rows) const override;
  void describe(const LeftOperand& /*a*/, Strip& strip) const override { strip.depth = depth(); }
  const std::byte* panel(int64_t column) const override {
    return reinterpret_cast<const std::byte*>(floats(column));
  }
  int64_t prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                       int64_t* refused) const override;

 private:
  float* allocate_panels(ThreadPool& pool);

  const float* panels_ = nullptr;
  std::shared_ptr<std::byte> owner_;
};

}  // namespace unbent::kernels
