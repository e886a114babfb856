#pragma once

#include "kernels/cpu/quantised/integer_matrix.h"

namespace unbent::kernels {

/// Weights (code - zero) * scale, as a model holds them.
struct NarrowSource {
  ByteMatrix codes;
  /// Of a code: 2, 4 or 8.
  int bits = 8;
  /// Whether each byte holds several rows, the first in its low bits.
  bool is_packed = false;
  /// How many rows share a scale and a zero point: a multiple of 8.
  int64_t block = 0;
  /// [blocks, columns]
  StridedMatrix scales;
  StridedMatrix zeros;
};

/// The right operand [depth, columns] of a product with floats, in 4 or 8 bits a weight.
///
/// A panel is a run of blocks, and a block is rows of panel_width() words: the scales, the zero points unless
/// all are the same, then the unsigned codes. A word has successive codes of one column, the first four in
/// the low bits of its bytes and, at 4 bits, the next four in their high bits.
class NarrowMatrix {
 public:
  /// `depth` is a multiple of 8. Column j is multiplied by column_scales[j], if there are any.
  NarrowMatrix(const NarrowSource& source, int64_t depth, int64_t columns, const float* column_scales,
               ThreadPool& pool);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int bits() const { return bits_; }
  int64_t block() const { return block_; }
  bool has_zero_rows() const { return has_zero_rows_; }
  /// The zero point of every weight, unless the blocks have their own.
  float common_zero() const { return common_zero_; }

  /// The panel that starts at `column`, a multiple of panel_width().
  const int32_t* panel(int64_t column) const { return words() + column * panel_rows_; }

 private:
  int32_t* words() const { return reinterpret_cast<int32_t*>(memory_.get()); }
  void pack_column(const NarrowSource& source, int64_t column, float scale, int32_t* to) const;

  int64_t depth_;
  int64_t columns_;
  int bits_;
  int64_t block_;
  bool has_zero_rows_ = false;
  float common_zero_;
  int64_t panel_rows_ = 0;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace unbent::kernels
