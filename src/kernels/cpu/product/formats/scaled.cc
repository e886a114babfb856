#include "kernels/cpu/product/formats/scaled.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/check.h"
#include "base/memory.h"
#include "kernels/cpu/product/resolution.h"

namespace unbent::kernels {

class ScaledWeights::Restored final : public PackedWeights {
 public:
  explicit Restored(const ScaledWeights& scaled)
      : PackedWeights(scaled.depth(), scaled.columns()),
        scaled_(scaled),
        plain_(nullptr, depth(), columns()) {}

  std::string_view name() const override { return plain_.name(); }
  Method method(const LeftOperand& a, int64_t rows) const override {
    Method method = plain_.method(a, rows);
    method.panel_room = depth() * method.tile->columns * kWordBytes;
    return method;
  }
  void describe(const LeftOperand& a, Strip& strip) const override { plain_.describe(a, strip); }
  const std::byte* panel(int64_t column) const override { return scaled_.panel(column); }
  int64_t prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                       int64_t* refused) const override {
    return plain_.prepare_rows(a, rows, to, refused);
  }
  void expand_panel(int64_t column, std::byte* to) const override {
    const int64_t width = Float32Weights::panel_width();
    scaled_.restore(column, std::min(width, columns() - column), {reinterpret_cast<float*>(to), width});
  }

 private:
  const ScaledWeights& scaled_;
  /// Has no panels.
  Float32Weights plain_;
};

ScaledWeights::ScaledWeights(const FloatSource& source, std::span<const float> gains, const Tile& tile)
    : PackedWeights(source.depth, source.columns),
      tile_(&tile),
      source_(source.lasts ? std::optional(source) : std::nullopt),
      balance_(round_up(source.depth, 32)),
      scaling_(tile.left, source.depth),
      faint_(ceil_div(source.columns, tile.columns)),
      restored_(std::make_unique<Restored>(*this)) {
  UNBENT_CHECK(depth() > 0 && depth() <= UINT16_MAX && tile.columns % Float32Weights::panel_width() == 0);
  // A depth whose sample is zero may have other weights.
  constexpr float kLeastBalance = 0x1p-20F;
  constexpr uint32_t kExponent = 0x7f800000;
  // With the largest at 1, balanced inputs stay in range.
  const float per_largest = 1.4142135F / std::max(std::ranges::max(gains), std::numeric_limits<float>::min());
  for (int64_t k = 0; k < depth(); ++k) {
    const float share = std::max(kLeastBalance, gains[k] * per_largest);
    balance_[k] = std::bit_cast<float>(std::bit_cast<uint32_t>(share) & kExponent);
    // Else the term of a row that is all positive would be far larger than its products, and round as much.
    if (tile.left == Left::PairedFloats && k < scaling_.words / 3 && k % 2 == 1) balance_[k] = -balance_[k];
  }
  scaling_.balance = balance_.data();
  // A row that picks one weight of each column gives them exactly.
  scaling_.fewest_nonzero = 2;
}

std::unique_ptr<ScaledWeights> ScaledWeights::pack(const FloatSource& source, const Tile& tile, Odd odd,
                                                   ThreadPool& pool) {
  constexpr int64_t kSampledColumns = 128;
  return pack(source, input_gains(source, kSampledColumns / Float32Weights::panel_width(), pool), tile,
              std::move(odd), pool);
}

std::unique_ptr<ScaledWeights> ScaledWeights::pack(const FloatSource& source, std::span<const float> gains,
                                                   const Tile& tile, Odd odd, ThreadPool& pool) {
  if (std::ssize(odd.columns) > odd.most ||
      !std::ranges::all_of(gains, [](float gain) { return std::isfinite(gain); }))
    return nullptr;
  std::unique_ptr<ScaledWeights> made(new ScaledWeights(source, gains, tile));
  const int64_t padded[] = {made->stored_rows(), round_up(source.columns, made->lanes())};
  made->memory_ = allocate_weights(checked_count(padded) * kWordBytes, pool);
  std::vector<uint64_t> odd_bits(made->faint_.size());
  for (const int64_t column : odd.columns)
    odd_bits[column / tile.columns] |= uint64_t{1} << column % tile.columns;
  std::atomic<int64_t> found{0};
  for_each_panel(*made, tile.columns, pool, [&](int64_t first, int64_t count) {
    uint64_t& bits = odd_bits[first / tile.columns];
    if (found <= odd.most) found += std::popcount(bits = made->pack_panel(source, first, count, bits));
  });
  if (found > odd.most) return nullptr;
  for (int64_t column = 0; column < source.columns && found > 0; ++column) {
    if ((odd_bits[column / tile.columns] >> column % tile.columns & 1) != 0)
      made->odd_columns_.push_back(column);
  }
  if (found > 0) made->pack_odd_columns(source, pool);
  return made;
}

uint64_t ScaledWeights::pack_panel(const FloatSource& source, int64_t first, int64_t count, uint64_t odd) {
  const Scratch memory((depth() + (source_ ? panel_rows() : 0)) * width_at(first) * sizeof(float));
  const OutputRows floats{memory.as<float>(), width_at(first)};
  float* stored = reinterpret_cast<float*>(memory_.get()) + first * stored_rows();
  const OutputRows scaled{source_ ? floats.row(depth()) : stored, floats.stride};
  source.write(first, count, floats);
  std::vector<FaintWeight>& faint = faint_[first / tile_->columns];
  for (uint64_t more = 1; more != 0; odd |= more) {
    for (uint64_t left = odd; left != 0; left &= left - 1) {
      for (int64_t k = 0; k < depth(); ++k) floats.row(k)[std::countr_zero(left)] = 0;
    }
    faint.clear();
    more = scaling_.scale_panel({floats.data, floats.stride}, scaled, source_ ? nullptr : &faint);
  }
  if (source_) std::copy_n(scaled.data, scaled.stride, stored);
  faint.shrink_to_fit();
  return odd;
}

void ScaledWeights::pack_odd_columns(const FloatSource& source, ThreadPool& pool) {
  const auto write = [&](int64_t first, int64_t count, OutputRows panel) {
    const int64_t width = panel.stride;
    const Scratch all(depth() * width * sizeof(float));
    std::fill_n(panel.data, depth() * width, 0.0F);
    for (int64_t i = 0, read = -1; i < count; ++i) {
      const int64_t start = odd_columns_[first + i] / width * width;
      if (std::exchange(read, start) != start)
        source.write(start, std::min(width, columns() - start), {all.as<float>(), width});
      copy_matrix({all.as<float>() + odd_columns_[first + i] - start, width}, depth(), 1, panel.from(0, i));
    }
  };
  odd_weights_ = Float32Weights({write, depth(), std::ssize(odd_columns_)}, pool);
}

void ScaledWeights::expand_panel(int64_t column, std::byte* to) const {
  const int64_t width = width_at(column);
  const Scratch floats(depth() * width * sizeof(float));
  source_->write(column, std::min(width, columns() - column), {floats.as<float>(), width});
  std::memcpy(to, panel(column), width * kWordBytes);
  scaling_.rescale_panel({floats.as<float>(), width}, {reinterpret_cast<float*>(to), width});
}

void ScaledWeights::restore(int64_t first, int64_t count, OutputRows panel) const {
  if (source_) return source_->write(first, count, panel);
  const Scratch memory(depth() * sizeof(uint16_t));
  const std::span depths(memory.as<uint16_t>(), depth());
  std::iota(depths.begin(), depths.end(), 0);
  restore_depths(depths, nullptr, first, count, panel);
  const int64_t width = Float32Weights::panel_width();
  for (auto odd = std::ranges::lower_bound(odd_columns_, first);
       odd != odd_columns_.end() && *odd < first + count; ++odd) {
    const int64_t place = odd - odd_columns_.begin();
    copy_matrix({odd_weights_.floats(place / width * width) + place % width, width}, depth(), 1,
                panel.from(0, *odd - first));
  }
}

void ScaledWeights::restore_depths(std::span<const uint16_t> depths, const int32_t* places, int64_t first,
                                   int64_t count, OutputRows panel) const {
  if (source_) {
    const Scratch all(depth() * panel.stride * sizeof(float));
    source_->write(first, count, {all.as<float>(), panel.stride});
    for (int64_t i = 0; i < std::ssize(depths); ++i)
      std::copy_n(all.as<float>() + depths[i] * panel.stride, panel.stride, panel.row(i));
    return;
  }
  const int64_t skipped = first % tile_->columns;
  const int64_t start = first - skipped;
  const int64_t whole = round_up(count, lanes());
  if (whole < panel.stride) std::fill_n(panel.data, std::ssize(depths) * panel.stride, 0.0F);
  scaling_.restore_panel({reinterpret_cast<const float*>(this->panel(start)) + skipped, width_at(start)},
                         depths, whole, panel);
  for (const FaintWeight& weight : faint_[start / tile_->columns]) {
    const int64_t row = places != nullptr ? places[weight.depth] : weight.depth;
    if (const int64_t column = weight.column - skipped; row >= 0 && column >= 0 && column < count)
      panel.row(row)[column] = weight.value;
  }
}

std::string_view ScaledWeights::name() const {
  return tile_->left == Left::PairedFloats ? "float32_paired"
         : tile_->left == Left::Int16      ? "int16"
                                           : "int16_paired";
}

Method ScaledWeights::method(const LeftOperand& /*a*/, int64_t /*rows*/) const {
  constexpr int64_t kFewestRows = 48;
  constexpr int64_t kMostRows = 144;
  // More rows share a panel that has to be made.
  const int64_t sharing = source_ ? 2 : 1;
  return {.tile = tile_,
          .fewest_rows = kFewestRows * sharing,
          .most_rows = kMostRows * sharing,
          .row_room = scaling_.row_room(),
          .panel_room = source_ ? panel_rows() * tile_->columns * kWordBytes : 0,
          .shortcut = this};
}

int64_t ScaledWeights::prepare_rows(const LeftOperand& a, Interval rows, RowsOf<std::byte> to,
                                    int64_t* refused) const {
  int64_t count = 0;
  with_float_rows(a, rows, depth(), [&](Interval part, Rows floats) {
    const int64_t more =
        scaling_.scale_rows(floats, part.size(), as_rows_of<float>(to.from(part.begin, 0)), refused + count);
    for (const int64_t end = count + more; count < end; ++count) refused[count] += part.begin;
  });
  return count;
}

}  // namespace unbent::kernels
