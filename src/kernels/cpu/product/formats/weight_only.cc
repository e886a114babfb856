#include "kernels/cpu/product/formats/weight_only.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/check.h"
#include "kernels/cpu/product/formats/narrow_vectors.h"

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

bool shares_one_code_as_zero(const QuantisedBlocks& source, int64_t blocks, int64_t columns) {
  const float zero = zero_of(source, 0, 0);
  if (zero < 0 || zero > UINT8_MAX || zero != std::floor(zero)) return false;
  for (int64_t column = 0; column < (source.zeros.column_stride == 0 ? 1 : columns); ++column) {
    for (int64_t block = 0; block < blocks; ++block) {
      if (zero_of(source, block, column) != zero) return false;
    }
  }
  return true;
}

/// Writes these codes as rows of words, from any source.
void gather_words(const QuantisedBlocks& source, Interval rows, Interval columns, OutputRows to) {
  const QuantisedBlocks local = source;  // So that the stores below provably leave it alone.
  for (int64_t row = rows.begin; row < rows.end; row += local.bits == 8 ? 4 : 8, to = to.from(1, 0)) {
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      uint32_t word = four_codes(local, row, column);
      if (local.bits < 8) word |= four_codes(local, row + 4, column) << 4;
      std::memcpy(to.data + column - columns.begin, &word, sizeof word);
    }
  }
}

/// Whether each four bytes of a column are the codes of one word, as they are in MatMulNBits.
bool lies_in_words(const QuantisedBlocks& source) {
  return source.codes.row_stride == 1 && source.codes.column_stride % kWordBytes == 0 &&
         source.bits == (source.is_packed ? 4 : 8);
}

/// As `gather_words`, and quicker, for those.
void transpose_words(const QuantisedBlocks& source, Interval rows, Interval columns, OutputRows to) {
  using Words = uint32_t __attribute__((vector_size(sizeof(Quad))));
  const int bits = source.bits;
  const int64_t count = rows.size() * bits / 32;
  const StridedMatrix words{reinterpret_cast<const float*>(source.codes.data), 1,
                            source.codes.column_stride / kWordBytes};
  copy_matrix(words.from(rows.begin * bits / 32, columns.begin), count, columns.size(), to);
  const uint32_t signs = offset_of(source) * (bits == 4 ? 0x11111111U : 0x01010101U);
  for (float* at = to.data; at != to.row(count); at += kQuad) {
    auto word = std::bit_cast<Words>(load_quad(at));
    const auto swap_bits = [&](uint32_t mask, int distance) {
      const Words differing = (word ^ word >> distance) & mask;
      word ^= differing | differing << distance;
    };
    if (bits == 4) {
      // Codes 0 to 7 take the order 0, 4, 1, 5, 2, 6, 3, 7.
      swap_bits(0x0000FF00, 8);
      swap_bits(0x00F000F0, 4);
    }
    store_quad(std::bit_cast<Quad>(word ^ signs), at);
  }
}

}  // namespace

bool QuantisedBlocks::is_zero(int64_t row, int64_t column) const {
  const uint32_t code = four_codes(*this, row / 4 * 4, column) >> (row % 4 * 8) & UINT8_MAX;
  return static_cast<float>(code) == zero_of(*this, row / block, column);
}

WeightOnlyWeights::WeightOnlyWeights(const QuantisedBlocks& source, int64_t depth, int64_t columns,
                                     const float* column_scales, const Tile& tile, ThreadPool& pool)
    : NarrowWeights(tile.left == Left::Runs ? "weight_only_int8" : "weight_only", depth, columns, tile),
      block_(source.block),
      common_zero_(zero_of(source, 0, 0)) {
  UNBENT_CHECK(std::max(source.bits, 4) == bits());
  const int64_t blocks = ceil_div(depth, block_);
  has_zero_rows_ = !shares_one_code_as_zero(source, blocks, columns);
  panel_rows_ = blocks * (has_zero_rows_ ? 2 : 1) + depth * bits() / 32;
  memory_ = allocate_weights(round_up(columns, tile.columns) * panel_rows_ * kWordBytes, pool);
  for_each_panel(*this, tile.columns, pool, [&](int64_t first, int64_t count) {
    pack_panel(source, {first, first + count}, column_scales);
  });
}

void WeightOnlyWeights::pack_panel(const QuantisedBlocks& source, Interval columns,
                                   const float* column_scales) const {
  OutputRows to{reinterpret_cast<float*>(memory_.get()) + columns.begin * panel_rows_, tile().columns};
  if (columns.size() < to.stride) std::fill_n(to.data, panel_rows_ * to.stride, 0.0F);
  for (int64_t block = 0; block * block_ < depth(); ++block) {
    copy_matrix(source.scales.from(block, columns.begin), 1, columns.size(), to);
    if (column_scales != nullptr) scale_panel(column_scales + columns.begin, 1, columns.size(), to);
    to = to.from(1, 0);
    if (has_zero_rows_) {
      for (int64_t j = 0; j < columns.size(); ++j) to.data[j] = zero_of(source, block, columns.begin + j);
      to = to.from(1, 0);
    }
    const Interval rows{block * block_, std::min(depth(), (block + 1) * block_)};
    (lies_in_words(source) ? transpose_words : gather_words)(source, rows, columns, to);
    to = to.from(rows.size() * bits() / 32, 0);
  }
}

const Tile& WeightOnlyWeights::tile_for(int bits, bool rounds_rows) {
  return best_tile(rounds_rows ? Left::Runs : Left::Floats, bits == 8 ? Right::Codes8 : Right::Codes4);
}

Method WeightOnlyWeights::method(const LeftOperand& a, int64_t rows) const {
  if (tile().left != Left::Runs) return NarrowWeights::method(a, rows);
  return {.tile = &tile(),
          .fewest_rows = 24,
          .most_rows = 96,
          .row_room = depth() / RoundedRun::kLength * int64_t{sizeof(RoundedRun)}};
}

void WeightOnlyWeights::describe(const LeftOperand& /*a*/, Strip& strip) const {
  strip.depth = depth();
  strip.has_zeros = has_zero_rows_;
  strip.block = block_;
  strip.common_zero = common_zero_;
}

int64_t WeightOnlyWeights::prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                                        int64_t* refused) const {
  if (tile().left != Left::Runs) return NarrowWeights::prepare_rows(a, rows, to, refused);
  with_float_rows(a, rows, depth(), [&](Interval part, Rows floats) {
    round_runs(floats, part.size(), depth(), as_rows_of<RoundedRun>(to.from(part.begin, 0)));
  });
  return 0;
}

void WeightOnlyWeights::widen_panel(int64_t column, OutputRows to) const {
  Strip strip{.panel = panel(column)};
  describe({}, strip);
  expand_codes(bits(), strip, to);
}

}  // namespace unbent::kernels
