#pragma once

#include <vector>

#include "kernels/cpu/product/tiles/tile.h"

// Turns float32 operands into those of the tiles for Right::Scaled, and panels back. Each depth has a
// *balance*, a power of two that multiplies its inputs and divides its weights. Each row and column is then
// scaled to a set norm. It is *resolved* if a quarter of its nonzero elements are not faint (resolution.h).

namespace unbent::kernels {

/// A weight that int16 holds too coarsely to meet a huge input.
struct FaintWeight {
  uint16_t depth;
  uint16_t column;
  float value;
};

struct Scaling {
  Scaling(Left left, int64_t depth)
      : left(left),
        depth(depth),
        words(
            round_up(left == Left::PairedFloats ? depth : ceil_div(depth, 2), left == Left::Int16 ? 1 : 3)) {}

  /// Lists the rows that are not resolved or not finite in `refused`, and returns their number. Each row of
  /// `to` has room for `row_room()` bytes.
  int64_t scale_rows(Rows from, int64_t rows, OutputRows to, int64_t* refused) const;
  int64_t row_room() const { return round_up(words + 2, 16) * kWordBytes; }

  /// Gives a bit for each column that is not resolved or not finite. The stride of `to` is the panel's width,
  /// and it has `words + 2` rows.
  uint64_t scale_panel(Rows from, OutputRows to, std::vector<FaintWeight>* faint) const;
  /// The same in one pass, for a panel that has the row of scales that `scale_panel` gave it.
  void rescale_panel(Rows from, OutputRows to) const;
  /// The same in int16, quicker and with no check, for numbers from 0 to 1 and no balance under 1. `from` has
  /// zeros for six more depths, and `gains` are the inverses of the balances.
  void scale_fractions(Rows from, const float* gains, OutputRows to) const;

  /// Writes these depths of `count` columns of a panel, which are whole vectors. `from` starts at the first
  /// of them.
  void restore_panel(Rows from, std::span<const uint16_t> depths, int64_t count, OutputRows to) const;

  Left left;
  int64_t depth;
  int64_t words;
  /// Padded to a multiple of 32.
  const float* balance = nullptr;
  /// A row is refused too if it has fewer elements that are not zero, but some.
  int64_t fewest_nonzero = 0;
};

}  // namespace unbent::kernels
