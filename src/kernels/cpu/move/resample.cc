#include "kernels/cpu/move/resample.h"

#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/move/indices.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/move/resample.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// Blends rows of `width` floats, which lie at `offsets`, into each of `count` rows of `out`.
void blend_rows(const float* x, const int64_t* offsets, const float* weights, int64_t taps, int64_t count,
                int64_t width, float* out) {
  for (int64_t i = 0; i < count; ++i, offsets += taps, weights += taps, out += width) {
    int64_t c = 0;
    for (; c + 2 * kFloatLanes <= width; c += 2 * kFloatLanes) {
      Floats low = splat(0);
      Floats high = splat(0);
      for (int64_t t = 0; t < taps; ++t) {
        low = hn::MulAdd(splat(weights[t]), load_floats(x + offsets[t] + c), low);
        high = hn::MulAdd(splat(weights[t]), load_floats(x + offsets[t] + c + kFloatLanes), high);
      }
      store_floats(low, out + c);
      store_floats(high, out + c + kFloatLanes);
    }
    for (; c < width; c += kFloatLanes) {
      const int64_t lanes = std::min(kFloatLanes, width - c);
      Floats sum = splat(0);
      for (int64_t t = 0; t < taps; ++t) {
        sum = hn::MulAdd(splat(weights[t]), load_first(x + offsets[t] + c, lanes), sum);
      }
      // Lanes that spill into later rows are overwritten in their turn.
      const bool has_room = c + kFloatLanes <= (count - i) * width;
      has_room ? store_floats(sum, out + c) : store_first(sum, out + c, lanes);
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

/// Along the last axis, this many rows at a time are transposed, so that the blend is of vectors.
constexpr int64_t kBand = 16;

struct Taps {
  const int64_t* offsets;
  const float* weights;
  int64_t count;
  int64_t per_output;
};

void resample_last_axis(const float* x, int64_t rows, int64_t size, const Taps& taps, float* out) {
  const Scratch scratch((size + taps.count) * kBand * sizeof(float));
  float* band = scratch.as<float>();
  float* blended = band + size * kBand;
  const TileCopy into_band(sizeof(float), {1, size}, {kBand, 1});
  const TileCopy out_of_band(sizeof(float), {1, kBand}, {taps.count, 1});
  if (rows < kBand) std::fill_n(band, size * kBand, 0.0F);
  for (int64_t row = 0; row < rows; row += kBand) {
    const int64_t count = std::min(kBand, rows - row);
    into_band(reinterpret_cast<const std::byte*>(x + row * size), scratch.as<std::byte>(), size, count);
    UNBENT_DISPATCH(blend_rows)(band, taps.offsets, taps.weights, taps.per_output, taps.count, kBand,
                                blended);
    out_of_band(reinterpret_cast<const std::byte*>(blended),
                reinterpret_cast<std::byte*>(out + row * taps.count), count, taps.count);
  }
}

}  // namespace

void resample(const Strided& x, const Strided& indices, const Strided& weights, int axis, float* out,
              ThreadPool& pool) {
  const int64_t outer = count_of(x.shape.first(axis));
  const int64_t size = x.shape[axis];
  const int64_t width = count_of(x.shape.subspan(axis + 1));
  const Indices index(indices);
  const Scratch offsets(indices.count() * sizeof(int64_t));
  for (int64_t i = 0, count = indices.count(); i < count; ++i) {
    offsets.as<int64_t>()[i] = checked_index(index[i], size) * (width == 1 ? kBand : width);
  }
  const Densified dense_weights(weights, pool);
  const Taps taps{offsets.as<int64_t>(), dense_weights.as<float>(), indices.shape[0], indices.shape[1]};
  if (outer * taps.count * width == 0) return;

  const Densified dense(x, pool);
  if (width == 1) {
    pool.for_ranges(ceil_div(outer, kBand), grain_for((size + taps.count) * kBand * 8),
                    [&](int64_t begin, int64_t end) {
                      const int64_t row = begin * kBand;
                      resample_last_axis(dense.as<float>() + row * size, std::min(end * kBand, outer) - row,
                                         size, taps, out + row * taps.count);
                    });
    return;
  }
  Nest<2> planes;
  planes.push(outer, {size * width, taps.count * width});
  pool.for_ranges(outer * taps.count, grain_for(width * 8), [&](int64_t begin, int64_t end) {
    planes.visit_runs(begin, end, taps.count, [&](auto plane, int64_t first, int64_t count) {
      UNBENT_DISPATCH(blend_rows)(dense.as<float>() + plane[0], taps.offsets + first * taps.per_output,
                                  taps.weights + first * taps.per_output, taps.per_output, count, width,
                                  out + plane[1] + first * width);
    });
  });
}

}  // namespace unbent::kernels
#endif
