#include "kernels/cpu/conv/patches.h"

#include "base/cancellation.h"
#include "kernels/cpu/conv/sources.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/nest.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/patches.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE void add_spread(const float* from, int64_t count, float* to, int64_t stride) {
  // A whole vector would overlap the next of such short rows, whose load would then wait for this store.
  if (stride == 1 && count < kFloatLanes) {
    const hn::CappedTag<float, 4> quad;
    for (; count >= 4; count -= 4, from += 4, to += 4)
      hn::StoreU(hn::LoadU(quad, to) + hn::LoadU(quad, from), quad, to);
    for (int64_t i = 0; i < 3 && i < count; ++i) to[i] += from[i];
    return;
  }
  if (stride == 1) {
    return for_vectors(count, [=](int64_t i, auto part)
                                  HWY_ATTR { part.store(part.load(to + i) + part.load(from + i), to + i); });
  }
  HWY_UNROLL(4)
  for (int64_t i = 0; i < count; ++i) to[i * stride] += from[i];
}

}  // namespace

/// Adds the taps of one slice of the window, which are `positions` apart, to some rows of a slice of the
/// image.
void add_taps(const float* cells, int64_t positions, const Geometry& geometry, Interval rows, float* slice) {
  const WindowAxis y = geometry.y;
  const WindowAxis x = geometry.x;
  WorkMeter meter;
  for (int64_t j = 0; j < y.size; ++j) {
    const Interval down = steps_within(y.position(0, j) - rows.begin, y.stride, y.input, rows.size());
    for (int64_t k = 0; k < x.size; ++k, cells += positions) {
      const Interval across = steps_within(x.position(0, k), x.stride, x.input, x.output);
      meter.add(1 + down.size() * across.size());
      for (int64_t row = down.begin; row < down.end && across.size() > 0; ++row) {
        add_spread(cells + row * x.input + across.begin, across.size(),
                   slice + y.position(row, j) * x.output + x.position(across.begin, k), x.stride);
      }
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void join_patches(const float* patches, const Geometry& geometry, float* out, ThreadPool& pool) {
  if (geometry.pixels() == 0) return;
  constexpr int64_t kFloatsInCache = 4096;
  const WindowAxis& y = geometry.y;
  const WindowAxis& x = geometry.x;
  const int64_t positions = geometry.z.input * y.input * x.input;
  const int64_t band = ceil_div(kFloatsInCache, x.output);
  const int64_t floats = x.output + geometry.taps() * x.input;
  pool.for_ranges(
      geometry.lines(), grain_for(floats * int64_t{sizeof(float)}), [&](int64_t begin, int64_t end) {
        while (begin < end) {
          const Line line = geometry.line(begin);
          const Interval rows{line.y, line.y + std::min({band, y.output - line.y, end - begin})};
          std::fill_n(out + begin * x.output, rows.size() * x.output, 0.0F);
          for_each_source(geometry.z, line.z, [&](int64_t slice, int64_t i) {
            const int64_t tap = (line.image * geometry.z.size + i) * y.size * x.size;
            UNBENT_DISPATCH(add_taps)(patches + tap * positions + slice * y.input * x.input, positions,
                                      geometry, rows, out + (begin - line.y) * x.output);
          });
          begin += rows.size();
        }
      });
}

}  // namespace unbent::kernels
#endif
