#include "kernels/cpu/product/formats/choice.h"

#include "kernels/cpu/product/formats/scaled.h"
#include "kernels/cpu/product/product.h"
#include "kernels/cpu/target.h"

namespace unbent::kernels {

double product_time(const Tile& tile, const ProductSizes& sizes, int64_t rows) {
  constexpr double kPairedShare = 0.78;
  constexpr double kFetchFloat = 24;
  // What scaling adds for each element of a row, for each result and for each row; and copying a patch.
  constexpr double kScaleInput = 10;
  constexpr double kScaleOutput = 3;
  constexpr double kScaleRow = 600;
  constexpr double kCopyInput = 8;
  const auto depth = static_cast<double>(sizes.depth);
  const auto columns = static_cast<double>(round_up(sizes.columns, Float32Weights::panel_width() / 2));
  const double size = is_int16(tile.left) ? 0.5 : 1;
  const double multiply = static_cast<double>(rows) * size * (is_paired(tile.left) ? kPairedShare : 1);
  const double prepare = tile.right == Right::Scaled
                             ? depth * (kScaleInput + (sizes.rows == RowKind::Patches ? kCopyInput : 0)) +
                                   columns * kScaleOutput + kScaleRow
                             : 0;
  return depth * columns * std::max(multiply, size * kFetchFloat) + static_cast<double>(rows) * prepare;
}

const Tile& fastest_tile(const ProductSizes& sizes, bool half) {
  // Plain products are more exact, and quicker to load, so they win a close contest.
  constexpr double kMargin = 0.94;
  constexpr int64_t kManyRows = 1024;
  static const bool pairs_are_fast = favours_pairs();
  const bool pairs = pairs_are_fast && sizes.rows != RowKind::Few;
  const Tile* fastest = &float_tile();
  // Deeper rows would round too coarsely.
  if (sizes.depth > kDeepestSum) return *fastest;
  double least = kMargin * product_time(*fastest, sizes, kManyRows);
  for (const Left left : {Left::PairedFloats, Left::Int16, Left::PairedInt16}) {
    const Tile* tile = (half || !is_int16(left)) && (pairs || !is_paired(left)) ? scaled_tile(left) : nullptr;
    if (tile == nullptr || product_time(*tile, sizes, kManyRows) >= least) continue;
    fastest = tile;
    least = product_time(*tile, sizes, kManyRows);
  }
  return *fastest;
}

std::unique_ptr<const PackedWeights> pack_scaled(const FloatSource& source, const Shortcuts& shortcuts,
                                                 ThreadPool& pool, RowKind rows) {
  // Shallow products gain little from int16, so keep their precision.
  constexpr int64_t kLeastInt16Depth = 64;
  const bool half = shortcuts.half && source.depth >= kLeastInt16Depth;
  const Tile& tile = fastest_tile({source.depth, source.columns, rows}, half);
  // Pairs alone gain less than it costs to scale a panel at each use.
  const bool pays = source.lasts ? is_int16(tile.left) : tile.right == Right::Scaled;
  PlainColumns plain = pays ? shortcuts.plain_columns() : std::nullopt;
  if (!plain) return nullptr;
  // Odd columns may take half of what the shortcut saves, in whole vectors.
  const int64_t lanes = tile.forms[0].columns;
  const int64_t most_odd = source.columns / (is_int16(tile.left) ? 4 : 10) / lanes * lanes;
  return ScaledWeights::pack(source, tile, {std::move(*plain), most_odd}, pool);
}

std::unique_ptr<const PackedWeights> pack_floats(const FloatSource& source, const Shortcuts& shortcuts,
                                                 ThreadPool& pool, RowKind rows) {
  auto scaled = pack_scaled(source, shortcuts, pool, rows);
  return scaled ? std::move(scaled) : std::make_unique<Float32Weights>(source, pool);
}

}  // namespace unbent::kernels
