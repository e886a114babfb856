#include "kernels/cpu/product/formats/choice.h"

#include "kernels/cpu/product/formats/scaled.h"
#include "kernels/cpu/product/product.h"
#include "kernels/cpu/target.h"

namespace unbent::kernels {

static int64_t knob(const char* n, int64_t d) { const char* v = getenv(n); return v ? atoi(v) : d; }
const Tile* shortcut_tile(int64_t depth, int64_t columns, bool half) {
  static const bool pairs = favours_pairs() && knob("PAIRS", 1);
  // Deeper products round too coarsely, and smaller ones spend the gain on preparing their rows.
  if (depth > kDeepestSum) return nullptr;
  static const int64_t hd = knob("HD", 48), hc = knob("HC", 48), pd = knob("PD", 64), pc = knob("PC", 96);
  if (half && depth >= hd && columns >= hc) {
    const Tile* paired = pairs ? scaled_tile(Left::PairedInt16) : nullptr;
    return paired != nullptr ? paired : scaled_tile(Left::Int16);
  }
  return pairs && depth >= pd && columns >= pc ? scaled_tile(Left::PairedFloats) : nullptr;
}

double product_time(const Tile& tile, int64_t rows, int64_t depth, int64_t columns) {
  const bool rounds = is_int16(tile.left);
  const double pairs = is_paired(tile.left) ? 0.8 : 1;
  // For each element: preparing one of a row, and fetching a weight from memory.
  const double prepare = tile.right == Right::Scaled ? 10 : 4;
  const double fetch = rounds ? 8 : 16;
  const auto padded = static_cast<double>(round_up(columns, tile.forms[0].columns > 0 ? tile.forms[0].columns : 1));
  const double multiply = static_cast<double>(rows) * pairs * (rounds ? 0.5 : 1);
  return static_cast<double>(depth) * (padded * std::max(multiply, fetch) + static_cast<double>(rows) * prepare);
}

std::unique_ptr<const PackedWeights> pack_floats(const FloatSource& source, const Shortcuts& shortcuts,
                                                 ThreadPool& pool) {
  const Tile* tile = shortcut_tile(source.depth, source.columns, shortcuts.half);
  if (tile != nullptr && shortcuts.are_allowed()) {
    if (std::unique_ptr<ScaledWeights> scaled = ScaledWeights::pack(source, *tile, pool)) return scaled;
  }
  return std::make_unique<Float32Weights>(source, pool);
}

}  // namespace unbent::kernels
