#include "kernels/cpu/move/deform.h"

#include "base/cancellation.h"
#include "base/check.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/move/grid_sample.h"
#include "kernels/cpu/nest.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/move/deform.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/move/taps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE Taps<2> linear_taps(Floats position, int64_t size) {
  const Floats whole = hn::Floor(position);
  const Floats part = position - whole;
  const Ints cell = cells_of(whole);
  return {{unless_outside(cell, size), unless_outside(cell + ints(1), size)}, {splat(1) - part, part}};
}

template <int kAxes>
HWY_FLATTEN void deform_line(const DeformCall& call, int64_t index, const float* zeros) {
  const Geometry& geometry = call.geometry;
  const WindowAxis& x = geometry.x;
  const Line line = geometry.line(index);
  const int64_t sizes[] = {geometry.z.input, geometry.y.input, x.input};
  const int64_t pixels = count_of(sizes);
  const int64_t positions = geometry.z.output * geometry.y.output * x.output;
  const int64_t cells = geometry.taps();
  const int64_t width = call.channels / call.groups;
  const Rows image{call.images + line.image * pixels * call.channels, call.channels};
  const OutputRows out{call.out + index * x.output * cells * call.channels, cells * call.channels};
  const Floats steps = hn::Iota(FloatTag(), 0) * splat(static_cast<float>(x.stride));
  WorkMeter meter;
  for (int64_t first = 0; first < x.output; first += kFloatLanes) {
    const int64_t count = std::min(kFloatLanes, x.output - first);
    const int64_t position = (line.z * geometry.y.output + line.y) * x.output + first;
    meter.add(cells * call.channels);
    for (int64_t cell = 0, i = 0, j = 0, k = 0; cell < cells; ++cell) {
      const Floats places[] = {splat(static_cast<float>(geometry.z.position(line.z, i))),
                               splat(static_cast<float>(geometry.y.position(line.y, j))),
                               splat(static_cast<float>(x.position(first, k))) + steps};
      for (int64_t group = 0; group < call.groups; ++group) {
        const int64_t plane = (line.image * call.groups + group) * cells + cell;
        auto taps = cross_axes<kAxes>(sizes + 3 - kAxes, [&](int axis) HWY_ATTR {
          const Floats offset =
              load_first(call.offsets + (plane * kAxes + axis) * positions + position, count);
          return linear_taps(places[3 - kAxes + axis] + offset, sizes[3 - kAxes + axis]);
        });
        if (call.factors != nullptr) {
          const Floats factor = load_first(call.factors + plane * positions + position, count);
          UNBENT_UNROLLED for (Floats& weight : taps.weights) weight *= factor;
        }
        Sampled{image.from(0, group * width), pixels, width, zeros}.blend(
            taps, count, out.from(first, cell * call.channels + group * width));
      }
      if (++k < x.size) continue;
      k = 0;
      if (++j < geometry.y.size) continue;
      j = 0;
      ++i;
    }
  }
}

}  // namespace

void deform_lines(const DeformCall& call, Interval lines, const float* zeros) {
  const auto deform = call.axes == 1 ? deform_line<1> : call.axes == 2 ? deform_line<2> : deform_line<3>;
  for (int64_t line = lines.begin; line < lines.end; ++line) deform(call, line, zeros);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void deform_patches(const DeformCall& call, ThreadPool& pool) {
  const Geometry& geometry = call.geometry;
  if (geometry.pixels() == 0 || call.channels == 0) return;
  expect_few_enough_pixels(geometry.z.input * geometry.y.input * geometry.x.input);
  const std::vector<float> zeros(call.channels / call.groups);
  pool.for_ranges(
      geometry.lines(), grain_for(geometry.x.output * geometry.taps() * (call.channels + 8) * 16),
      [&](int64_t begin, int64_t end) { UNBENT_DISPATCH(deform_lines)(call, {begin, end}, zeros.data()); });
}

}  // namespace unbent::kernels
#endif
