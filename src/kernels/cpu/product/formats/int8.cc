#include "kernels/cpu/product/formats/int8.h"

#include <algorithm>

#include "base/check.h"
#include "base/memory.h"
#include "kernels/cpu/move/tile.h"
#include "kernels/cpu/product/formats/int8_steps.h"
#include "kernels/cpu/product/formats/int8_vectors.h"
#include "kernels/cpu/product/windows.h"

namespace unbent::kernels {
namespace {

/// Depths are padded to a multiple of this.
constexpr int64_t kUnit = sizeof(uint64_t);
constexpr uint8_t kSignBit = 0x80;
constexpr int64_t kLanes = sizeof(ByteLine);

/// From four depths of a column together to eight.
void pair_rows(std::span<int32_t> words, int64_t width) {
  for (size_t first = 0; first < words.size(); first += 2 * width) {
    int32_t two[2 * kLanes];
    std::copy_n(&words[first], 2 * width, two);
    for (int64_t i = 0; i < 2 * width; ++i) words[first + i] = two[i % 2 * width + i / 2];
  }
}

/// The words of one panel.
std::vector<int32_t> pack_bytes(ByteMatrix source, const int64_t* zero_points, int64_t depth,
                                Interval columns, const Tile& tile) {
  const int64_t width = tile.columns;
  const int64_t padded = round_up(depth, kUnit);
  const Scratch memory(padded * sizeof(ByteLine));
  const std::span lines(memory.as<ByteLine>(), padded);
  if (columns.size() < kLanes) std::ranges::fill(lines, ByteLine{});
  TileCopy(1, {source.row_stride, source.column_stride}, {kLanes, 1})(
      reinterpret_cast<const std::byte*>(source.data + columns.begin * source.column_stride),
      memory.as<std::byte>(), depth, columns.size());

  std::vector<int32_t> words((2 + padded / kWordBytes) * width);
  const uint8_t sign = source.is_signed ? kSignBit : 0;
  const auto [low, high] = ranges_of(lines.first(depth), sign);
  ByteLine centres{};
  for (int64_t j = 0; j < columns.size(); ++j) {
    // As near the zero point as int8 allows: that keeps the weights small, and often leaves nothing over.
    const int zero = static_cast<int>(zero_points[columns.begin + j]) + sign;
    const int centre = std::clamp(zero, high[j] - INT8_MAX, low[j] - INT8_MIN);
    centres[j] = static_cast<uint8_t>(centre ^ sign);
    words[width + j] = zero - centre;
  }
  std::ranges::fill(lines.subspan(depth), centres);
  std::copy_n(interleave(lines, centres, width, words.data() + 2 * width).begin(), width, words.begin());
  if (tile.right == Right::BytesBy8) pair_rows(std::span(words).subspan(2 * width), width);
  if (tile.right == Right::BytesInSteps) cut_into_steps(words, 2 * width, width);
  return words;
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
  // What pads a row meets weights of zero, so it may be anything.
  const bool in_place = !a.lies_in_rows();
  if (in_place) a.write(rows, depth(), to);
  if (in_place && !has_zeros_ && !flips(a)) return 0;
  const uint8_t sign = a.quantised.is_signed ? kSignBit : 0;
  copy_and_sum({.from = in_place ? as_bytes(to) : a.bytes.from(rows.begin, 0),
                .rows = rows.size(),
                .depth = depth(),
                .flipped = flips(a) ? kSignBit : uint8_t{0},
                .sum_at = has_zeros_ ? round_up(depth(), kUnit) : -1,
                .sign = sign,
                .zero = a.quantised.zero + sign},
               to);
  return 0;
}

}  // namespace unbent::kernels
