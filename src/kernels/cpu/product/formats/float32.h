#pragma once

#include <span>

#include "kernels/cpu/product/formats/packed_weights.h"

namespace unbent::kernels {

/// Writes `rows` rows of a panel, whose stride is its width: `columns` from `source`, then zeros.
void pack_panel(StridedMatrix source, int64_t rows, int64_t columns, OutputRows panel);

/// Multiplies each of the first `columns` columns by its scale.
void scale_panel(const float* scales, int64_t rows, int64_t columns, OutputRows panel);

/// Float32 weights, [depth, columns], which a format reads a panel at a time.
struct FloatSource {
  /// Writes `count` columns from `first` on to the panel, whose stride is its width, then zeros.
  FunctionRef<void(int64_t first, int64_t count, OutputRows panel)> write;
  int64_t depth;
  int64_t columns;
  /// Whether `write` outlives the format, and is quick enough to be called at each use. Scaled weights then
  /// store no panels.
  bool lasts = false;
};

/// Matrices side by side.
struct JoinedColumns {
  struct Part {
    StridedMatrix source;
    int64_t count = 0;
  };

  /// As a FloatSource writes.
  void operator()(int64_t first, int64_t count, OutputRows panel) const;

  std::span<const Part> parts;
  int64_t depth;
  /// If there are any, column j is multiplied by scales[j].
  const float* scales = nullptr;
};

/// Consecutive panels of [depth, panel_width()]. Copies are cheap and share the elements.
class Float32Weights final : public PackedWeights {
 public:
  Float32Weights() : PackedWeights(0, 0) {}
  Float32Weights(const FloatSource& source, ThreadPool& pool);
  /// Column j is multiplied by column_scales[j], if there are any.
  Float32Weights(StridedMatrix source, int64_t depth, int64_t columns, ThreadPool& pool,
                 const float* column_scales = nullptr);
  /// Borrows panels that outlive it.
  Float32Weights(const float* panels, int64_t depth, int64_t columns)
      : PackedWeights(depth, columns), panels_(panels) {}

  static int64_t panel_width() { return float_tile().columns; }

  /// The panel that starts at `column`.
  const float* floats(int64_t column) const { return panels_ + column * depth(); }

  std::string_view name() const override { return "float32"; }
  Method method(const LeftOperand& a, int64_t rows) const override;
  void describe(const LeftOperand& /*a*/, Strip& strip) const override { strip.depth = depth(); }
  const std::byte* panel(int64_t column) const override {
    return reinterpret_cast<const std::byte*>(floats(column));
  }
  int64_t prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                       int64_t* refused) const override;

 private:
  const float* panels_ = nullptr;
  std::shared_ptr<std::byte> owner_;
};

}  // namespace unbent::kernels
