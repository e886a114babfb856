#include "kernels/cpu/product/formats/int8.h"

#include <algorithm>

#include "base/check.h"
#include "base/memory.h"
#include "kernels/cpu/move/tile.h"
#include "kernels/cpu/product/formats/int8_steps.h"
#include "kernels/cpu/product/windows.h"

namespace unbent::kernels {
namespace {

/// Depths are padded to a multiple of this.
constexpr int64_t kUnit = sizeof(uint64_t);
constexpr uint64_t kSignBits = 0x8080808080808080;

/// No tile of bytes is wider. Loops of this fixed length are vectorised.
constexpr int64_t kLanes = 32;

using Line = std::array<uint8_t, kLanes>;

/// For each column, the code to store as 0: as near its zero point as int8 allows. That keeps the weights
/// small, and often leaves nothing over.
Line centres_of(std::span<const Line> codes, const int* zeros) {
  Line low;
  Line high{};
  low.fill(UINT8_MAX);
  for (const Line& line : codes) {
    for (int64_t j = 0; j < kLanes; ++j) {
      low[j] = line[j] < low[j] ? line[j] : low[j];
      high[j] = line[j] > high[j] ? line[j] : high[j];
    }
  }
  Line centres;
  for (int64_t j = 0; j < kLanes; ++j)
    centres[j] = static_cast<uint8_t>(std::clamp(zeros[j], high[j] - INT8_MAX, low[j] - INT8_MIN));
  return centres;
}

/// The words of one panel.
std::vector<int32_t> pack_bytes(ByteMatrix source, const int64_t* zero_points, int64_t depth,
                                Interval columns, const Tile& tile) {
  const int64_t width = tile.columns;
  const int64_t padded = round_up(depth, kUnit);
  const Scratch memory(padded * sizeof(Line));
  const std::span lines(memory.as<Line>(), padded);
  if (columns.size() < kLanes) std::ranges::fill(lines, Line{});
  TileCopy(1, {source.row_stride, source.column_stride}, {kLanes, 1})(
      reinterpret_cast<const std::byte*>(source.data + columns.begin * source.column_stride),
      memory.as<std::byte>(), depth, columns.size());
  // From here on, codes and zero points are unsigned.
  const uint8_t sign = source.is_signed ? 0x80 : 0;
  for (Line& line : lines.first(source.is_signed ? depth : 0)) {
    for (uint8_t& code : line) code ^= sign;
  }
  int zeros[kLanes];
  for (int64_t j = 0; j < kLanes; ++j)
    zeros[j] = sign + (j < columns.size() ? static_cast<int>(zero_points[columns.begin + j]) : 0);
  const Line centres = centres_of(lines.first(depth), zeros);
  std::ranges::fill(lines.subspan(depth), centres);

  std::vector<int32_t> words((2 + padded / kWordBytes) * width);
  uint32_t sums[kLanes] = {};
  for (int64_t k = 0; k < padded; k += kWordBytes) {
    int8_t four[kLanes][kWordBytes];
    for (int64_t j = 0; j < kLanes; ++j) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kWordBytes; ++i) four[j][i] = static_cast<int8_t>(lines[k + i][j] - centres[j]);
    }
    for (int64_t j = 0; j < kLanes; ++j)
      sums[j] += static_cast<uint16_t>(lines[k][j] + lines[k + 1][j] + lines[k + 2][j] + lines[k + 3][j]);
    if (tile.right == Right::BytesBy8) {
      for (int64_t j = 0; j < width; ++j)
        std::memcpy(&words[(2 + k / kUnit * 2) * width + 2 * j + k / kWordBytes % 2], four[j], kWordBytes);
    } else {
      std::memcpy(&words[(2 + k / kWordBytes) * width], four, width * kWordBytes);
    }
  }
  for (int64_t j = 0; j < columns.size(); ++j) {
    words[j] = static_cast<int32_t>(sums[j] - padded * centres[j]);
    words[width + j] = zeros[j] - centres[j];
  }
  if (tile.right == Right::BytesInSteps) cut_into_steps(words, 2 * width, width);
  return words;
}

/// Of the bytes as unsigned ones, once `flipped` is taken from them.
int64_t sum_of_bytes(std::span<const uint64_t> units, uint64_t flipped) {
  constexpr uint64_t kEvenBytes = 0x00ff00ff00ff00ff;
  constexpr uint64_t kEachPair = 0x0001000100010001;
  uint64_t sum = 0;
  for (const uint64_t unit : units)
    sum += (((unit ^ flipped) & kEvenBytes) + (((unit ^ flipped) >> 8) & kEvenBytes)) * kEachPair >> 48;
  return static_cast<int64_t>(sum);
}

}  // namespace

Int8Weights::Int8Weights(ByteMatrix source, const int64_t* zeros, int64_t depth, int64_t columns,
                         ThreadPool& pool, const Tile& tile, bool lasts)
    : PackedWeights(depth, columns), tile_(&tile), starts_{0} {
  const int64_t width = tile.columns;
  UNBENT_CHECK(width <= kLanes);
  std::vector<std::vector<int32_t>> panels(ceil_div(columns, width));
  pool.for_each(std::ssize(panels), [&](int64_t index) {
    panels[index] =
        pack_bytes(source, zeros, depth, {index * width, std::min((index + 1) * width, columns)}, tile);
  });
  for (const std::vector<int32_t>& words : panels) {
    starts_.push_back(starts_.back() + std::ssize(words) * kWordBytes);
    has_zeros_ = has_zeros_ || std::ranges::count(std::span(words).subspan(width, width), 0) != width;
  }
  memory_ = lasts ? allocate_weights(starts_.back(), pool) : allocate(starts_.back());
  for (size_t i = 0; i < panels.size(); ++i)
    std::memcpy(memory_.get() + starts_[i], panels[i].data(), starts_[i + 1] - starts_[i]);
}

Method Int8Weights::method(const LeftOperand& a, int64_t /*rows*/) const {
  constexpr int64_t kFewestRows = 48;
  constexpr int64_t kMostRows = 96;
  const bool as_stored = !flips(a) && !has_zeros_;
  if (as_stored && tile_->gathers() && Windows::suit(a, depth()))
    return {.tile = tile_, .fewest_rows = kFewestRows, .most_rows = 4 * kMostRows, .gathers = true};
  const bool in_place = a.lies_in_rows() && as_stored && depth() % kUnit == 0;
  return {tile_, kFewestRows, kMostRows, in_place ? 0 : round_up(depth(), kUnit) + (has_zeros_ ? kUnit : 0)};
}

void Int8Weights::describe(const LeftOperand& a, Strip& strip) const {
  strip.depth = round_up(depth(), kUnit) / kWordBytes;
  strip.left_zero = a.quantised.zero + (!flips(a) ? 0 : a.quantised.is_signed ? -INT8_MIN : INT8_MIN);
  strip.has_zeros = has_zeros_;
}

int64_t Int8Weights::prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                                  int64_t* /*refused*/) const {
  const RowsOf<uint64_t> units = as_rows_of<uint64_t>(to);
  const int64_t count = ceil_div(depth(), kUnit);
  const uint64_t sign = a.quantised.is_signed ? kSignBits : 0;
  // The padding adds nothing to a row's sum.
  for (int64_t row = 0; row < rows.size() && depth() % kUnit != 0; ++row) units.row(row)[count - 1] = sign;
  a.write(rows, depth(), to);
  const int64_t unsigned_zero = a.quantised.zero - (a.quantised.is_signed ? INT8_MIN : 0);
  for (int64_t row = 0; row < rows.size() && has_zeros_; ++row) {
    const auto sum =
        static_cast<int32_t>(sum_of_bytes(std::span(units.row(row), count), sign) - depth() * unsigned_zero);
    std::memcpy(units.row(row) + count, &sum, sizeof sum);
  }
  for (int64_t row = 0; row < rows.size() && flips(a); ++row) {
    for (uint64_t& unit : std::span(units.row(row), count)) unit ^= kSignBits;
  }
  return 0;
}

}  // namespace unbent::kernels
