#include "kernels/cpu/conv/patches.h"

#include "base/cancellation.h"
#include "base/memory.h"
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

/// The first taps of the rows that add to a line. Each next tap lies `positions` on.
struct Sources {
  std::span<const float* const> rows;
  int64_t positions;
};

void join_one_by_one(const Sources& sources, const WindowAxis& x, Interval outputs, float* line) {
  std::fill(line + outputs.begin, line + outputs.end, 0.0F);
  for (int64_t tap = 0; tap < x.size; ++tap) {
    const int64_t start = x.position(0, tap);
    const int64_t stride = x.stride;
    const Interval inputs = steps_within(start - outputs.begin, stride, x.input, outputs.size());
    for (const float* row : sources.rows) {
      const float* cells = row + tap * sources.positions;
      HWY_UNROLL(4)
      for (int64_t i = inputs.begin; i < inputs.end; ++i) line[start + i * stride] += cells[i];
    }
  }
}

/// For a stride of 1, and outputs that every tap adds to.
void join_vectors(const Sources sources, const WindowAxis x, Interval outputs, float* line) {
  for_vectors(outputs.size(), [=](int64_t i, auto part) HWY_ATTR {
    Floats sum = splat(0);
    for (int64_t tap = 0; tap < x.size; ++tap) {
      const int64_t cell = tap * sources.positions + outputs.begin + i - x.position(0, tap);
      for (const float* row : sources.rows) sum += part.load(row + cell);
    }
    part.store(sum, line + outputs.begin + i);
  });
}

}  // namespace

void join_lines(const float* patches, const Geometry& geometry, Interval lines, float* out) {
  const WindowAxis& x = geometry.x;
  const int64_t positions = geometry.z.input * geometry.y.input * x.input;
  const int64_t begin = std::clamp<int64_t>(x.position(0, x.size - 1), 0, x.output);
  const Interval inner{begin, x.stride == 1 ? std::clamp(x.position(x.input, 0), begin, x.output) : begin};
  const Scratch table(std::min(geometry.z.size, geometry.z.input) *
                      std::min(geometry.y.size, geometry.y.input) * sizeof(float*));
  WorkMeter meter;
  for (int64_t index = lines.begin; index < lines.end; ++index) {
    const Line line = geometry.line(index);
    const float** last = table.as<const float*>();
    for_each_source_row(geometry, line, [&](int64_t tap, int64_t first) {
      *last++ = patches + (line.image * geometry.taps() + tap) * positions + first;
    });
    const Sources sources{{table.as<const float*>(), last}, positions};
    meter.add(x.output + std::ssize(sources.rows) * x.size * x.input);
    float* sums = out + index * x.output;
    if (inner.size() == 0) {
      join_one_by_one(sources, x, {0, x.output}, sums);
      continue;
    }
    join_one_by_one(sources, x, {0, inner.begin}, sums);
    join_vectors(sources, x, inner, sums);
    join_one_by_one(sources, x, {inner.end, x.output}, sums);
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
