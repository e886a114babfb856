#pragma once

#include "kernels/cpu/product/formats/float32.h"

// Which format float32 weights take.

namespace unbent::kernels {

struct Shortcuts {
  /// Whether results may have the accuracy of fp16.
  bool half = false;
  /// Checks 1 and 2 of the rule for shortcuts, which take time.
  FunctionRef<bool()> are_allowed;
};

/// The tile of the shortcut that is fastest for such weights on this processor, or null if none pays.
const Tile* shortcut_tile(int64_t depth, int64_t columns, bool half);

/// An estimate for rows that must be prepared, in the time of one plain multiplication.
double product_time(const Tile& tile, int64_t rows, int64_t depth, int64_t columns);

std::unique_ptr<const PackedWeights> pack_floats(const FloatSource& source, const Shortcuts& shortcuts,
                                                 ThreadPool& pool);

}  // namespace unbent::kernels
