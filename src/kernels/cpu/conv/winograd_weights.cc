#include "base/memory.h"
#include "kernels/cpu/conv/winograd.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/product/formats/choice.h"
#include "kernels/cpu/product/resolution.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/winograd_weights.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/conv/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

template <int kSide>
float factor_of(int cell, int64_t tap) {
  Floats taps[3] = {splat(0), splat(0), splat(0)};
  taps[tap] = splat(1);
  Floats cells[kSide + 2];
  Transforms<kSide>::weights(taps, cells);
  return hn::GetLane(cells[cell]);
}

}  // namespace

/// What a cell takes of a tap, along one axis.
float tap_factor(int side, int cell, int64_t tap) {
  return side == 1 ? 1 : side == 2 ? factor_of<2>(cell, tap) : factor_of<4>(cell, tap);
}

/// Adds `rows` rows of some columns of the weights, times the factor.
void add_tap(const Float32Weights& weights, Interval rows, int64_t first, float factor, OutputRows to) {
  const int64_t count = std::min(to.stride, round_up(weights.columns() - first, kFloatLanes));
  for (int64_t at = 0; at < count; at += kFloatLanes) {
    const Rows from{weights.floats(first + at / kPanelWidth * kPanelWidth) + at % kPanelWidth, kPanelWidth};
    for (int64_t row = 0; row < rows.size(); ++row) {
      float* sum = to.row(row) + at;
      store_floats(hn::MulAdd(load_floats(from.row(rows.begin + row)), splat(factor), load_floats(sum)), sum);
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

/// Where a tap of the window goes.
struct Tap {
  Tap(const WinogradWeights::Kind& kind, int64_t index)
      : y(index / kind.width % kind.height), x(index % kind.width), layer(index / kind.width / kind.height) {
    if (kind.sides.down == 1) layer = layer * kind.height + y;
    if (kind.sides.across == 1) layer = layer * kind.width + x;
  }

  int64_t y;
  int64_t x;
  int64_t layer;
};

/// The weights as plain ones, which may lie in `memory`.
Float32Weights plain_weights(const PackedWeights& weights, std::shared_ptr<std::byte>& memory,
                             ThreadPool& pool) {
  const auto* scaled = dynamic_cast<const ScaledWeights*>(&weights);
  if (scaled == nullptr) return dynamic_cast<const Float32Weights&>(weights);
  const int64_t width = Float32Weights::panel_width();
  memory = allocate(weights.depth() * round_up(weights.columns(), width) * sizeof(float));
  auto* panels = reinterpret_cast<float*>(memory.get());
  for_each_panel(weights, width, pool, [&](int64_t first, int64_t count) {
    scaled->restore(first, count, {panels + first * weights.depth(), width});
  });
  return {panels, weights.depth(), weights.columns()};
}

}  // namespace

WinogradWeights::WinogradWeights(const Kind& kind, const PackedWeights& direct, int64_t channels, bool half,
                                 ThreadPool& pool)
    : kind(kind), direct(&direct) {
  std::shared_ptr<std::byte> memory;
  const Float32Weights plain = plain_weights(direct, memory, pool);
  const int64_t taps = direct.depth() / channels;
  const int64_t depth = (Tap(kind, taps - 1).layer + 1) * channels;
  const auto copy = [&](int64_t first, int64_t /*count*/, OutputRows panel) {
    std::copy_n(plain.floats(first), plain.depth() * panel.stride, panel.data);
  };
  const std::vector<float> by_tap = input_gains({copy, plain.depth(), plain.columns()}, INT64_MAX, pool);
  gains.resize(depth);
  for (int64_t tap = 0; tap < taps; ++tap) {
    float* layer = &gains[Tap(kind, tap).layer * channels];
    std::transform(layer, layer + channels, &by_tap[tap * channels], layer, std::plus());
  }
  if (kind.fresh) return;

  const int span = Sides::span_of(kind.sides.across);
  const auto write_cell = [&](int64_t first, int64_t /*count*/, OutputRows panel) {
    const auto cell = static_cast<int>(cells.size());
    std::fill_n(panel.data, depth * panel.stride, 0.0F);
    for (int64_t index = 0; index < taps; ++index) {
      const Tap tap(kind, index);
      const float factor = UNBENT_DISPATCH(tap_factor)(kind.sides.down, cell / span, tap.y) *
                           UNBENT_DISPATCH(tap_factor)(kind.sides.across, cell % span, tap.x);
      if (factor == 0) continue;
      UNBENT_DISPATCH(add_tap)
      (plain, {index * channels, (index + 1) * channels}, first, factor, panel.from(tap.layer * channels, 0));
    }
  };
  const FloatSource next_cell{write_cell, depth, direct.columns()};
  const Tile* tile = &fastest_tile({depth, direct.columns()}, half);
  while (std::ssize(cells) < kind.sides.cells()) {
    cells.push_back(tile->right == Right::Scaled
                        ? ScaledWeights::pack(next_cell, gains, *tile, {}, pool)
                        : std::unique_ptr<PackedWeights>(std::make_unique<Float32Weights>(next_cell, pool)));
    if (cells.back() != nullptr) continue;
    tile = &float_tile();
    cells.clear();
  }
}

}  // namespace unbent::kernels
#endif
