#pragma once

#include <array>
#include <span>

#include "kernels/cpu/product/matrix.h"

// What readies the operands of a product of bytes for a tile.

namespace unbent::kernels {

/// One depth of a panel. No tile of bytes is wider.
using ByteLine = std::array<uint8_t, 32>;

struct ByteRanges {
  ByteLine low;
  ByteLine high;
};

/// Of each column, once the bits `flipped` are inverted.
ByteRanges ranges_of(std::span<const ByteLine> lines, uint8_t flipped);

/// Writes a row of `width` words for each four lines, of int8 that are each byte less its column's centre,
/// and gives the sum of each column's.
std::array<int32_t, 32> interleave(std::span<const ByteLine> lines, const ByteLine& centres, int64_t width,
                                   int32_t* to);

struct RowsOfBytes {
  RowsOf<const std::byte> from;
  int64_t rows;
  int64_t depth;
  /// Bits to invert in each byte.
  uint8_t flipped;
  /// If not negative, where in each row its int32 sum goes. That is of the bytes with `sign` inverted, less
  /// `zero`.
  int64_t sum_at;
  uint8_t sign;
  int zero;
};

/// `to` may be the source.
void copy_and_sum(const RowsOfBytes& source, RowsOf<std::byte> to);

}  // namespace unbent::kernels
