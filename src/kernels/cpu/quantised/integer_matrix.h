#pragma once

#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/gemm/matrix.h"

namespace unbent::kernels {

/// A matrix of int8 or uint8, with any strides.
struct ByteMatrix {
  const uint8_t* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  bool is_signed = false;

  int at(int64_t row, int64_t column) const {
    const uint8_t byte = data[row * row_stride + column * column_stride];
    return is_signed ? static_cast<int8_t>(byte) : byte;
  }
};

/// The right operand [depth, columns] of an exact product of bytes.
///
/// Without VNNI the fastest instructions sum in 16 bits, which large weights would overflow. So each panel is
/// cut into steps that no input can overflow: eight rows at once where their weights are small, else four,
/// else the same four twice with half of the weights each. With VNNI every step is long.
class IntegerMatrix {
 public:
  /// Rows of the left operand are read up to a multiple of this.
  static constexpr int64_t kLongStep = 8;
  static constexpr int64_t kShortStep = 4;

  struct Panel {
    /// For the long steps and then the short ones: rows of panel_width() words, each four int8 of a column.
    const int32_t* words = nullptr;
    /// The row of the matrix at which each step starts.
    const int32_t* starts = nullptr;
    int64_t long_steps = 0;
    int64_t short_steps = 0;
    /// For each column: the sum of what is stored, and what is still to be taken from each element.
    const int32_t* sums = nullptr;
    const int32_t* zeros = nullptr;
  };

  /// Stands for source - zeros, with one zero point for each column. `depth` is below 2^31.
  IntegerMatrix(ByteMatrix source, const int64_t* zeros, int64_t depth, int64_t columns, ThreadPool& pool);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  const Panel& panel(int64_t index) const { return panels_[index]; }
  /// Whether any of the panels' `zeros` is not 0.
  bool has_zeros() const { return has_zeros_; }

 private:
  int64_t depth_;
  int64_t columns_;
  bool has_zeros_ = false;
  std::vector<Panel> panels_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace unbent::kernels
