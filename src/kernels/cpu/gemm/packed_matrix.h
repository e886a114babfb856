#pragma once

#include <memory>
#include <span>

#include "base/thread_pool.h"
#include "kernels/cpu/gemm/matrix.h"

namespace unbent::kernels {

/// Columns of one panel on the active target.
int64_t panel_width();

/// Writes `rows` rows of panel_width() floats: `columns` from `source`, then zeros.
void pack_panel(StridedMatrix source, int64_t rows, int64_t columns, float* panel);

/// Multiplies each of the first `columns` columns by its scale.
void scale_panel(const float* scales, int64_t rows, int64_t columns, float* panel);

/// Memory for weights. Small blocks share huge pages, in the order in which they are asked for.
std::shared_ptr<std::byte> allocate_weights(size_t bytes, ThreadPool& pool);

/// The right operand of a product, [depth, columns], as consecutive panels of [depth, panel_width()].
/// Copies are cheap and share the elements.
class PackedMatrix {
 public:
  /// Writes the panel that holds `count` columns from `first` on.
  using PanelWriter = FunctionRef<void(int64_t first, int64_t count, float* panel)>;

  struct Columns {
    StridedMatrix source;
    int64_t count = 0;
  };

  PackedMatrix() = default;

  /// Column j is multiplied by column_scales[j], if there are any.
  PackedMatrix(StridedMatrix source, int64_t depth, int64_t columns, ThreadPool& pool,
               const float* column_scales = nullptr);
  /// The parts side by side.
  PackedMatrix(std::span<const Columns> parts, int64_t depth, ThreadPool& pool, const float* column_scales);
  PackedMatrix(PanelWriter write, int64_t depth, int64_t columns, ThreadPool& pool);

  /// Wraps panels that outlive the result.
  static PackedMatrix borrow(const float* panels, int64_t depth, int64_t columns);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

  /// The panel that starts at `column`, a multiple of panel_width().
  const float* panel(int64_t column) const { return panels_ + column * depth_; }

  /// Shares `count` columns from `first` on, a multiple of panel_width().
  PackedMatrix slice(int64_t first, int64_t count) const;

 private:
  float* allocate_panels(ThreadPool& pool);

  const float* panels_ = nullptr;
  int64_t depth_ = 0;
  int64_t columns_ = 0;
  std::shared_ptr<std::byte> owner_;
};

}  // namespace unbent::kernels
