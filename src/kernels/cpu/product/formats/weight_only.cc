#include "kernels/cpu/product/formats/weight_only.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "base/memory.h"
#include "kernels/cpu/product/formats/weight_only_vectors.h"

namespace unbent::kernels {
namespace {

/// Model files do not align their tensors.
float element(StridedMatrix matrix, int64_t row, int64_t column) {
  float value = 0;
  std::memcpy(&value, static_cast<const void*>(matrix.from(row, column).data), sizeof value);
  return value;
}

/// What a code gains by being stored unsigned.
int offset_of(const QuantisedBlocks& source) { return source.codes.is_signed ? 1 << (source.bits - 1) : 0; }

float zero_of(const QuantisedBlocks& source, int64_t block, int64_t column) {
  return element(source.zeros, block, column) + static_cast<float>(offset_of(source));
}

/// Four codes from `row` on, one to a byte.
uint32_t four_codes(const QuantisedBlocks& source, int64_t row, int64_t column) {
  const int bits = source.bits;
  const int stored = source.is_packed ? bits : 8;
  const uint8_t* first =
      source.codes.data + row * stored / 8 * source.codes.row_stride + column * source.codes.column_stride;
  uint32_t codes = 0;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const uint32_t byte = first[i * stored / 8 * source.codes.row_stride];
    codes |= ((byte >> (i * stored % 8)) & ((1 << bits) - 1)) << (8 * i);
  }
  return codes ^ (offset_of(source) * 0x01010101U);
}

}  // namespace

bool QuantisedBlocks::is_zero(int64_t row, int64_t column) const {
  const uint32_t code = four_codes(*this, row / 4 * 4, column) >> (row % 4 * 8) & UINT8_MAX;
  return static_cast<float>(code) == zero_of(*this, row / block, column);
}

WeightOnlyWeights::WeightOnlyWeights(const QuantisedBlocks& source, int64_t depth, int64_t columns,
                                     const float* column_scales, const Tile& tile, ThreadPool& pool)
    : PackedWeights(depth, columns), tile_(&tile), block_(source.block), common_zero_(zero_of(source, 0, 0)) {
  UNBENT_CHECK(std::max(source.bits, 4) == bits() && tile.columns == float_tile().columns);
  const int64_t width = tile.columns;
  const int64_t blocks = ceil_div(depth, block_);
  for (int64_t column = 0; column < columns && !has_zero_rows_; ++column) {
    for (int64_t block = 0; block < blocks; ++block)
      has_zero_rows_ |= zero_of(source, block, column) != common_zero_;
  }
  panel_rows_ = blocks * (has_zero_rows_ ? 2 : 1) + depth * bits() / 32;
  memory_ = allocate_weights(round_up(columns, width) * panel_rows_ * sizeof(int32_t), pool);
  pool.for_each(ceil_div(columns, width), [&](int64_t index) {
    const int64_t first = index * width;
    int32_t* panel = reinterpret_cast<int32_t*>(memory_.get()) + first * panel_rows_;
    if (first + width > columns) std::fill_n(panel, panel_rows_ * width, 0);
    for (int64_t column = first; column < std::min(first + width, columns); ++column) {
      pack_column(source, column, column_scales != nullptr ? column_scales[column] : 1,
                  panel + column - first);
    }
  });
}

void WeightOnlyWeights::pack_column(const QuantisedBlocks& source, int64_t column, float scale,
                                    int32_t* to) const {
  const int64_t width = tile_->columns;
  const QuantisedBlocks local = source;  // So that the stores below provably leave it alone.
  const auto put = [&](auto word) {
    *to = std::bit_cast<int32_t>(word);
    to += width;
  };
  for (int64_t block = 0, row = 0; row < depth(); ++block) {
    put(element(local.scales, block, column) * scale);
    if (has_zero_rows_) put(zero_of(local, block, column));
    for (const int64_t end = std::min(depth(), row + block_); row < end; row += 8) {
      const uint32_t first = four_codes(local, row, column);
      const uint32_t second = four_codes(local, row + 4, column);
      put(bits() == 4 ? first | second << 4 : first);
      if (bits() == 8) put(second);
    }
  }
}

const Tile& WeightOnlyWeights::tile_for(int bits, bool rounds_rows) {
  return best_tile(rounds_rows ? Left::Runs : Left::Floats, bits == 8 ? Right::Codes8 : Right::Codes4);
}

void WeightOnlyWeights::offer_int16(const Shortcuts& shortcuts, ThreadPool& pool) {
  if (tile_->left != Left::Runs) int16_ = pack_scaled({*this, depth(), columns(), true}, shortcuts, pool);
}

const PackedWeights& WeightOnlyWeights::for_rows(int64_t rows) const {
  constexpr int64_t kFewestToScale = 24;
  return int16_ && rows >= kFewestToScale ? *int16_ : *this;
}

Method WeightOnlyWeights::method(const LeftOperand& a, int64_t rows) const {
  if (tile_->left == Left::Runs) {
    return {.tile = tile_,
            .fewest_rows = 24,
            .most_rows = 96,
            .row_room = depth() / RoundedRun::kLength * int64_t{sizeof(RoundedRun)}};
  }
  // Making a panel float32, for the ordinary tile, costs as much as about three rows, so many share it.
  constexpr int64_t kFewestToExpand = 3;
  const bool expands = rows >= kFewestToExpand;
  return {.tile = expands ? &float_tile() : tile_,
          .fewest_rows = 96,
          .most_rows = 192,
          .row_room = a.lies_in_rows() ? 0 : depth() * kWordBytes,
          .panel_room = expands ? depth() * tile_->columns * kWordBytes : 0};
}

void WeightOnlyWeights::describe(const LeftOperand& /*a*/, Strip& strip) const {
  strip.depth = depth();
  strip.has_zeros = has_zero_rows_;
  strip.block = block_;
  strip.common_zero = common_zero_;
}

int64_t WeightOnlyWeights::prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                                        int64_t* /*refused*/) const {
  if (tile_->left == Left::Runs) {
    with_float_rows(a, rows, depth(), [&](Interval part, Rows floats) {
      round_runs(floats, part.size(), depth(), as_rows_of<RoundedRun>(to.from(part.begin, 0)));
    });
  } else {
    a.write(rows, depth(), to);
  }
  return 0;
}

void WeightOnlyWeights::expand_panel(int64_t column, std::byte* to) const {
  (*this)(column, tile_->columns, {reinterpret_cast<float*>(to), tile_->columns});
}

void WeightOnlyWeights::operator()(int64_t first, int64_t /*count*/, OutputRows panel) const {
  const int64_t width = tile_->columns;
  Strip strip;
  describe({}, strip);
  for (int64_t done = 0; done < panel.stride; done += width) {
    strip.panel = this->panel(first + done);
    if (done + width <= panel.stride) {
      expand_codes(bits(), strip, panel.from(0, done));
    } else {
      const Scratch whole(depth() * width * sizeof(float));
      expand_codes(bits(), strip, {whole.as<float>(), width});
      copy_matrix({whole.as<float>(), width}, depth(), panel.stride - done, panel.from(0, done));
    }
  }
}

}  // namespace unbent::kernels
