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
  if (stride == 1) {
    return for_vectors(count, [=](int64_t i, auto part)
                                  HWY_ATTR { part.store(part.load(to + i) + part.load(from + i), to + i); });
  }
  HWY_UNROLL(4)
  for (int64_t i = 0; i < count; ++i) to[i * stride] += from[i];
}

}  // namespace

void join_lines(const float* patches, const Geometry& geometry, Interval lines, float* out) {
  const WindowAxis& x = geometry.x;
  const int64_t positions = geometry.z.input * geometry.y.input * x.input;
  WorkMeter meter;
  for (int64_t index = lines.begin; index < lines.end; ++index) {
    const Line line = geometry.line(index);
    float* sums = out + index * x.output;
    std::fill_n(sums, x.output, 0.0F);
    for_each_source_row(geometry, line, [&](int64_t first_tap, int64_t first) {
      const float* row = patches + (line.image * geometry.taps() + first_tap) * positions + first;
      for (int64_t tap = 0; tap < x.size; ++tap, row += positions) {
        const Interval inputs = steps_within(x.position(0, tap), x.stride, x.input, x.output);
        meter.add(1 + x.input);
        if (inputs.size() > 0)
          add_spread(row + inputs.begin, inputs.size(), sums + x.position(inputs.begin, tap), x.stride);
      }
    });
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void join_patches(const float* patches, const Geometry& geometry, float* out, ThreadPool& pool) {
  if (geometry.pixels() == 0) return;
  const int64_t floats = geometry.x.output + geometry.taps() * geometry.x.input;
  pool.for_ranges(
      geometry.lines(), grain_for(floats * int64_t{sizeof(float)}),
      [&](int64_t begin, int64_t end) { UNBENT_DISPATCH(join_lines)(patches, geometry, {begin, end}, out); });
}

}  // namespace unbent::kernels
#endif
