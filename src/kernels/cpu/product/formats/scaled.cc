#include "kernels/cpu/product/formats/scaled.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/check.h"
#include "base/memory.h"
#include "kernels/cpu/product/resolution.h"

namespace unbent::kernels {

class ScaledWeights::Restored final : public PackedWeights {
 public:
  explicit Restored(const ScaledWeights& scaled)
      : PackedWeights(scaled.depth(), scaled.columns()), scaled_(scaled), plain_(nullptr, depth(), columns()) {}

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
    balance_[k] = std::bit_cast<float>(std::bit_cast<uint32_t>(share) & kExponent) * scaling_.sign_at(k);
  }
  scaling_.balance = balance_.data();
}

std::unique_ptr<ScaledWeights> ScaledWeights::pack(const FloatSource& source, const Tile& tile, ThreadPool& pool) {
  constexpr int64_t kSampledColumns = 128;
  return pack(source, input_gains(source, kSampledColumns / Float32Weights::panel_width(), pool), tile, pool);
}

std::unique_ptr<ScaledWeights> ScaledWeights::pack(const FloatSource& source, std::span<const float> gains,
                                                   const Tile& tile, ThreadPool& pool) {
  if (!std::ranges::all_of(gains, [](float gain) { return std::isfinite(gain); })) return nullptr;
  std::unique_ptr<ScaledWeights> made(new ScaledWeights(source, gains, tile));
  const int64_t rows = made->scaling_.words + 2;
  const int64_t padded[] = {rows, round_up(source.columns, made->lanes())};
  made->memory_ = allocate_weights(checked_count(padded) * kWordBytes, pool);
  std::atomic<bool> resolved{true};
  for_each_panel(*made, tile.columns, pool, [&](int64_t first, int64_t count) {
    if (!resolved) return;
    const int64_t width = made->width_at(first);
    const Scratch floats(source.depth * width * sizeof(float));
    source.write(first, count, {floats.as<float>(), width});
    std::vector<FaintWeight>& faint = made->faint_[first / tile.columns];
    if (!made->scaling_.scale_panel({floats.as<float>(), width},
                                    {reinterpret_cast<float*>(made->memory_.get()) + first * rows, width}, &faint)) {
      resolved = false;
    }
    faint.shrink_to_fit();
  });
  return resolved ? std::move(made) : nullptr;
}

void ScaledWeights::restore(int64_t first, int64_t count, OutputRows panel) const {
  const int64_t skipped = first % tile_->columns;
  const int64_t start = first - skipped;
  const int64_t whole = round_up(count, lanes());
  if (whole < panel.stride) std::fill_n(panel.data, depth() * panel.stride, 0.0F);
  scaling_.restore_panel({reinterpret_cast<const float*>(this->panel(start)) + skipped, width_at(start)}, whole, panel);
  for (const FaintWeight& weight : faint_[start / tile_->columns]) {
    if (const int64_t column = weight.column - skipped; column >= 0 && column < count)
      panel.row(weight.depth)[column] = weight.value;
  }
}

std::string_view ScaledWeights::name() const {
  return tile_->left == Left::PairedFloats ? "float32_paired" : tile_->left == Left::Int16 ? "int16" : "int16_paired";
}

Method ScaledWeights::method(const LeftOperand& /*a*/, int64_t /*rows*/) const {
  constexpr int64_t kFewestRows = 48;
  constexpr int64_t kMostRows = 144;
  return {.tile = tile_,
          .fewest_rows = kFewestRows,
          .most_rows = kMostRows,
          .row_room = scaling_.row_room(),
          .exact = restored_.get()};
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
