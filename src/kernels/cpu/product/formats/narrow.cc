#include "kernels/cpu/product/formats/narrow.h"

#include "base/check.h"
#include "base/memory.h"

namespace unbent::kernels {

NarrowWeights::NarrowWeights(std::string_view name, int64_t depth, int64_t columns, const Tile& tile)
    : PackedWeights(depth, columns), name_(name), tile_(&tile) {
  UNBENT_CHECK(tile.columns == float_tile().columns);
}

void NarrowWeights::offer_int16(const Shortcuts& shortcuts, ThreadPool& pool) {
  if (tile_->left == Left::Floats) int16_ = pack_scaled({*this, depth(), columns(), true}, shortcuts, pool);
  if (int16_) name_ += "_int16";
}

const PackedWeights& NarrowWeights::for_rows(int64_t rows) const {
  constexpr int64_t kFewestToScale = 24;
  return int16_ && rows >= kFewestToScale ? *int16_ : *this;
}

Method NarrowWeights::method(const LeftOperand& a, int64_t rows) const {
  // Each tile of rows widens the weights again, which is cheaper than a trip through memory only for a few.
  constexpr int64_t kMostTiles = 4;
  const bool expands = rows > kMostTiles * tile_->rows;
  return {.tile = expands ? &float_tile() : tile_,
          .fewest_rows = 96,
          .most_rows = 192,
          .row_room = a.lies_in_rows() ? 0 : depth() * kWordBytes,
          .panel_room = expands ? depth() * tile_->columns * kWordBytes : 0};
}

int64_t NarrowWeights::prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                                    int64_t* /*refused*/) const {
  a.write(rows, depth(), to);
  return 0;
}

void NarrowWeights::expand_panel(int64_t column, std::byte* to) const {
  widen_panel(column, {reinterpret_cast<float*>(to), tile_->columns});
}

void NarrowWeights::operator()(int64_t first, int64_t /*count*/, OutputRows panel) const {
  const int64_t width = tile_->columns;
  for (int64_t done = 0; done < panel.stride; done += width) {
    if (done + width <= panel.stride) {
      widen_panel(first + done, panel.from(0, done));
    } else {
      const Scratch whole(depth() * width * sizeof(float));
      widen_panel(first + done, {whole.as<float>(), width});
      copy_matrix({whole.as<float>(), width}, depth(), panel.stride - done, panel.from(0, done));
    }
  }
}

}  // namespace unbent::kernels
