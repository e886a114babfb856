#pragma once

#include <optional>
#include <vector>

#include "kernels/cpu/product/formats/float32.h"

// Which format float32 weights take.

namespace unbent::kernels {

/// The columns, in order, that must be computed as written. Nothing if all must.
using PlainColumns = std::optional<std::vector<int64_t>>;

struct Shortcuts {
  /// Whether results may have the accuracy of fp16.
  bool half = false;
  /// Checks 1 and 2 of the rule for shortcuts, which take time.
  FunctionRef<PlainColumns()> plain_columns;
};

/// What a product's left operand will be.
enum class RowKind : uint8_t {
  Many,
  /// Too few for pairs to gain.
  Few,
  Patches,
};

struct ProductSizes {
  int64_t depth;
  int64_t columns;
  RowKind rows = RowKind::Many;
};

/// An estimate for so many rows, in the time of one plain multiplication.
double product_time(const Tile& tile, const ProductSizes& sizes, int64_t rows);

/// The tile that is fastest on this processor, if shortcuts are allowed.
const Tile& fastest_tile(const ProductSizes& sizes, bool half);

/// Null unless a shortcut is allowed and pays.
std::unique_ptr<const PackedWeights> pack_scaled(const FloatSource& source, const Shortcuts& shortcuts,
                                                 ThreadPool& pool, RowKind rows = RowKind::Many);

/// Those, or else plain ones.
std::unique_ptr<const PackedWeights> pack_floats(const FloatSource& source, const Shortcuts& shortcuts,
                                                 ThreadPool& pool, RowKind rows = RowKind::Many);

}  // namespace unbent::kernels
