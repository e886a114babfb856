#include "kernels/cpu/move/blend.h"

#include "base/cancellation.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/move/indices.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/move/blend.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// For `count` outputs, one after another.
void blend_pixels(const float* x, const int64_t* cells, const float* weights, int64_t taps, int64_t count,
                  int64_t width, float* out) {
  for (int64_t i = 0; i < count; ++i, cells += taps, out += width) {
    if (weights == nullptr) {
      transform_floats(x + *cells * width, out, width, [](Floats v) HWY_ATTR { return v; });
      continue;
    }
    const float* own = weights + i * taps;
    int64_t c = 0;
    for (; c + 2 * kFloatLanes <= width; c += 2 * kFloatLanes) {
      Floats low = splat(0);
      Floats high = splat(0);
      for (int64_t t = 0; t < taps; ++t) {
        low = hn::MulAdd(splat(own[t]), load_floats(x + cells[t] * width + c), low);
        high = hn::MulAdd(splat(own[t]), load_floats(x + cells[t] * width + c + kFloatLanes), high);
      }
      store_floats(low, out + c);
      store_floats(high, out + c + kFloatLanes);
    }
    for (; c < width; c += kFloatLanes) {
      const int64_t lanes = std::min(kFloatLanes, width - c);
      Floats sum = splat(0);
      for (int64_t t = 0; t < taps; ++t)
        sum = hn::MulAdd(splat(own[t]), load_first(x + cells[t] * width + c, lanes), sum);
      // Lanes that spill into later pixels are overwritten in their turn.
      const bool has_room = c + kFloatLanes <= (count - i) * width;
      has_room ? store_floats(sum, out + c) : store_first(sum, out + c, lanes);
    }
  }
}

/// From a line of `size` floats. Neighbouring outputs mostly read neighbours, which a load or two and a
/// shuffle fetch far sooner than a gather.
HWY_INLINE Floats fetch(const float* x, int64_t size, const LineBlend::Lanes& lanes, int64_t lane) {
  const Ints all = hn::LoadU(IntTag(), lanes.offsets + lane);
  const auto within = [&](int64_t vectors) {
    return lanes.most - lanes.least < vectors * kFloatLanes && vectors * kFloatLanes <= size;
  };
  const int64_t vectors = within(1) ? 1 : 4;
  if (!within(vectors)) return hn::GatherIndex(FloatTag(), x, all);
  const int64_t first = std::min<int64_t>(lanes.least, size - vectors * kFloatLanes);
  const Ints near = all - hn::Set(IntTag(), static_cast<int32_t>(first));
  const auto places = hn::IndicesFromVec(FloatTag(), hn::And(near, hn::Set(IntTag(), kFloatLanes - 1)));
  const auto from = [&](int vector) HWY_ATTR {
    return hn::TableLookupLanes(load_floats(x + first + vector * kFloatLanes), places);
  };
  if (vectors == 1) return from(0);
  const auto has = [&](int32_t bit) HWY_ATTR {
    return hn::RebindMask(FloatTag(), hn::TestBit(near, hn::Set(IntTag(), bit)));
  };
  return hn::IfThenElse(has(2 * kFloatLanes), hn::IfThenElse(has(kFloatLanes), from(3), from(2)),
                        hn::IfThenElse(has(kFloatLanes), from(1), from(0)));
}

/// `taps` is 0 for a copy.
void blend_lanes(const float* x, int64_t size, const LineBlend::Lanes* lanes, int64_t taps, int64_t count,
                 float* out) {
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    const LineBlend::Lanes* own = lanes + i / LineBlend::kGrain * std::max<int64_t>(taps, 1);
    const int64_t lane = i % LineBlend::kGrain;
    Floats sum = taps == 0 ? fetch(x, size, *own, lane) : splat(0);
    for (int64_t t = 0; t < taps; ++t)
      sum = hn::MulAdd(load_floats(own[t].weights + lane), fetch(x, size, own[t], lane), sum);
    part.store(sum, out + i);
  });
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

AxisTaps::AxisTaps(const Strided& indices, const float* dense_weights, int64_t size)
    : size(size),
      outputs(indices.shape[0]),
      taps(indices.rank() == 2 ? indices.shape[1] : 1),
      cells(indices.count()),
      weights(dense_weights) {
  const Indices index(indices);
  for_each_polled(0, std::ssize(cells), [&](int64_t i) { cells[i] = checked_index(index[i], size); });
}

LineBlend::LineBlend(const AxisTaps& taps, int64_t width, int64_t lines) : taps_(taps), width_(width) {
  // The table takes as long to make as a few lines to blend.
  constexpr int64_t kWidestPixel = 4;
  if (width > kWidestPixel || lines < 4 * width || taps.size * width > INT32_MAX - 4 * kGrain) return;
  lanes_.resize(ceil_div(taps.outputs * width, kGrain) * taps.taps);
  WorkMeter meter;
  for (int64_t output = 0, i = 0; output < taps.outputs; ++output) {
    meter.add(taps.taps);
    for (int64_t channel = 0; channel < width; ++channel, ++i) {
      for (int64_t t = 0; t < taps.taps; ++t) {
        Lanes& lanes = lanes_[i / kGrain * taps.taps + t];
        const auto offset = static_cast<int32_t>(taps.cells[output * taps.taps + t] * width + channel);
        lanes.offsets[i % kGrain] = offset;
        lanes.least = std::min(lanes.least, offset);
        lanes.most = std::max(lanes.most, offset);
        if (taps.weights != nullptr) lanes.weights[i % kGrain] = taps.weights[output * taps.taps + t];
      }
    }
  }
}

void LineBlend::operator()(const float* x, Interval outputs, float* out) const {
  const int64_t taps = taps_.taps;
  out += outputs.begin * width_;
  if (!lanes_.empty()) {
    return UNBENT_DISPATCH(blend_lanes)(x, taps_.size * width_,
                                        &lanes_[outputs.begin * width_ / kGrain * taps],
                                        taps_.weights != nullptr ? taps : 0, outputs.size() * width_, out);
  }
  UNBENT_DISPATCH(blend_pixels)(x, taps_.cells.data() + outputs.begin * taps,
                                taps_.weights != nullptr ? taps_.weights + outputs.begin * taps : nullptr,
                                taps, outputs.size(), width_, out);
}

void blend_rows(const float* x, const int64_t* cells, const float* weights, int64_t taps, int64_t width,
                float* out) {
  UNBENT_DISPATCH(blend_pixels)(x, cells, weights, taps, 1, width, out);
}

}  // namespace unbent::kernels
#endif
