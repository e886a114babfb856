#pragma once

// Pooling and resizing, with a thread for each element of the result.

#include "kernels/cuda/functions.cuh"

namespace unbent::cuda {

struct Place {
  i64 image;
  i64 at[3];
  i64 channel;
};

UNBENT_INLINE Place place_of(const Sliding& s, i64 position) {
  Place place;
  place.channel = position % s.channels;
  position /= s.channels;
#pragma unroll
  for (int axis = 2; axis >= 0; --axis) {
    place.at[axis] = position % s.axes[axis].output;
    position /= s.axes[axis].output;
  }
  place.image = position;
  return place;
}

UNBENT_INLINE i64 pixel_of(const Sliding& s, i64 image, i64 z, i64 y, i64 x) {
  return ((image * s.axes[0].input + z) * s.axes[1].input + y) * s.axes[2].input + x;
}

UNBENT_INLINE i64 cell_of(const WindowAxis& axis, i64 at, i64 tap) {
  return at * axis.stride - axis.before + tap * axis.dilation;
}

/// How many taps of a window lie before a cell.
UNBENT_INLINE i64 taps_before(const WindowAxis& axis, i64 at, i64 cell) {
  const i64 distance = cell - cell_of(axis, at, 0);
  return distance <= 0 ? 0 : fn_min((distance - 1) / axis.dilation + 1, axis.size);
}

UNBENT_INLINE void pool(const Pooling& a) {
  const Sliding& s = a.sliding;
  if (grid_thread() >= s.count) return;
  const Place place = place_of(s, grid_thread());
  i64 begin[3];
  i64 end[3];
  float cells = 1;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& axis = s.axes[i];
    begin[i] = taps_before(axis, place.at[i], 0);
    end[i] = taps_before(axis, place.at[i], axis.input);
    cells *=
        a.kind == a.kAverage ? end[i] - begin[i] : taps_before(axis, place.at[i], axis.input + axis.after);
  }
  float result = a.kind == a.kMax ? -infinity() : 0;
  // Kahan's summation, for large windows.
  float lost = 0;
  for (i64 i = begin[0]; i < end[0]; ++i) {
    for (i64 j = begin[1]; j < end[1]; ++j) {
      for (i64 k = begin[2]; k < end[2]; ++k) {
        const i64 pixel = pixel_of(s, place.image, cell_of(s.axes[0], place.at[0], i),
                                   cell_of(s.axes[1], place.at[1], j), cell_of(s.axes[2], place.at[2], k));
        const float value = load(s.x, pixel * s.channels + place.channel);
        const float term = value + lost;
        const float sum = result + term;
        lost = fn_abs(sum) < infinity() ? term - (sum - result) : 0;
        result = a.kind == a.kMax ? fn_max(result, value) : sum;
      }
    }
  }
  store(s.out, grid_thread(), a.kind == a.kMax ? result : result / cells);
}

UNBENT_INLINE void resample(const Resampling& a) {
  if (grid_thread() >= a.walk.space.count) return;
  const Offsets<3> starts = locate(a.walk, grid_thread());
  float sum = 0;
  for (i64 tap = 0; tap < a.taps; ++tap) {
    i64 index = element<i64>(a.walk.arrays[1], starts.of[1] + tap);
    if (!check_index(index, a.size, a.fault, a.site)) continue;
    sum = fmaf(element<float>(a.walk.arrays[2], starts.of[2] + tap),
               element<float>(a.walk.arrays[0], starts.of[0] + index * a.stride), sum);
  }
  a.out[grid_thread()] = sum;
}

}  // namespace unbent::cuda
