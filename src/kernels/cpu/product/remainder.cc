#include "kernels/cpu/product/remainder.h"

#include <cmath>

#include "kernels/cpu/product/product.h"

namespace unbent::kernels {

Remainder::Remainder(const LeftOperand& a, const ScaledWeights& b, const Share& share, OutputRows prepared,
                     std::span<int64_t>& refused)
    : b_(b), rows_(share.rows.size()) {
  if (!refused.empty()) {
    const Scratch inputs(b.depth() * sizeof(float));
    const auto mended = std::ranges::remove_if(refused, [&](int64_t row) {
      a.write({share.rows.begin + row, share.rows.begin + row + 1}, b.depth(), {inputs.as<std::byte>(), 0});
      return split(row, inputs.as<float>(), prepared.row(row));
    });
    refused = refused.first(refused.size() - mended.size());
  }
  if (!huge_.empty()) gather_inputs();
  const std::span odd = b.odd_columns();
  const Interval own{std::ranges::lower_bound(odd, share.columns.begin) - odd.begin(),
                     std::ranges::lower_bound(odd, share.columns.end) - odd.begin()};
  if (own.size() > 0) {
    const int64_t width = Float32Weights::panel_width();
    const OutputRows sums{odd_sums_.emplace(rows_ * odd.size() * sizeof(float)).as<float>(), std::ssize(odd)};
    multiply_part(a, b.odd_weights(), share.rows, {own.begin / width * width, own.end}, {.out = sums});
  }
  if (own.size() > 0 || !huge_.empty()) sums_.emplace(rows_ * Tile::kMostColumns * sizeof(float));
}

bool Remainder::split(int64_t row, float* inputs, float* prepared) {
  constexpr size_t kMostHuge = 32;
  const Scaling& scaling = b_.scaling();
  const auto size_at = [&](int64_t k) { return std::abs(inputs[k] * scaling.balance[k]); };
  const size_t before = huge_.size();
  for (int64_t refused = 0; huge_.size() - before < kMostHuge;) {
    float largest = 0;
    for (int64_t k = 0; k < scaling.depth; ++k) largest = std::max(largest, size_at(k));
    if (largest == 0) break;
    for (int64_t k = 0; k < scaling.depth && huge_.size() - before < kMostHuge; ++k) {
      if (size_at(k) >= largest / 8 && inputs[k] != 0)
        huge_.push_back({row, static_cast<uint16_t>(k), std::exchange(inputs[k], 0.0F)});
    }
    if (scaling.scale_rows({inputs, 0}, 1, {prepared, 0}, &refused) == 0) return true;
  }
  huge_.resize(before);
  return false;
}

void Remainder::gather_inputs() {
  places_.assign(b_.depth(), -1);
  for (const Input& input : huge_) places_[input.depth] = 0;
  for (int64_t k = 0; k < b_.depth(); ++k) {
    if (places_[k] < 0) continue;
    places_[k] = static_cast<int32_t>(depths_.size());
    depths_.push_back(static_cast<uint16_t>(k));
  }
  inputs_.resize(rows_ * depths_.size());
  for (const Input& input : huge_) inputs_[input.row * depths_.size() + places_[input.depth]] = input.value;
}

Rows Remainder::sums(int64_t column, int64_t count) const {
  const std::span odd = b_.odd_columns();
  auto next = std::ranges::lower_bound(odd, column);
  const auto has_odd = [&] { return next != odd.end() && *next < column + count; };
  if (huge_.empty() && !has_odd()) return {};
  const OutputRows sums{sums_->as<float>(), Tile::kMostColumns};
  // The tile that sums in one order however few the rows.
  const Tile& tile = float_tile();
  const Scratch panel(depths_.size() * tile.columns * sizeof(float));
  Strip strip{.a = as_bytes(Rows{inputs_.data(), std::ssize(depths_)}),
              .panel = panel.as<std::byte>(),
              .depth = std::ssize(depths_),
              .ahead = reinterpret_cast<uintptr_t>(panel.as<std::byte>())};
  for (int64_t first = 0; first < count; first += tile.columns) {
    if (!depths_.empty())
      b_.restore_depths(depths_, places_.data(), column + first, std::min(tile.columns, count - first),
                        {panel.as<float>(), tile.columns});
    strip.to = sums.from(0, first);
    tile.multiply(Heights(rows_, tile.rows), strip);
  }
  for (; has_odd(); ++next)
    copy_matrix({odd_sums_->as<float>() + (next - odd.begin()), std::ssize(odd)}, rows_, 1,
                sums.from(0, *next - column));
  return {sums.data, sums.stride};
}

}  // namespace unbent::kernels
