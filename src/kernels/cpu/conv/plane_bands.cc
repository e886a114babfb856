#include "kernels/cpu/conv/plane_bands.h"

#include "base/memory.h"
#include "base/platform/machine.h"
#include "kernels/cpu/move/tile.h"
#include "kernels/cpu/nest.h"

namespace unbent::kernels {
namespace {

/// The same windows for only some outputs, over only the inputs that they read, from `first` on.
WindowAxis part_of(const WindowAxis& axis, Interval outputs, int64_t& first) {
  const int64_t start = axis.position(outputs.begin, 0);
  first = std::clamp<int64_t>(start, 0, axis.input);
  const int64_t end = std::clamp(axis.position(outputs.end - 1, axis.size - 1) + 1, first, axis.input);
  WindowAxis part = axis;
  part.input = end - first;
  part.output = outputs.size();
  part.pad_before = first - start;
  part.pad_after += axis.input - end;
  return part;
}

}  // namespace

void slide_in_bands(const ImagePlanes& in, const Geometry& geometry, const ImagePlanes& out, ThreadPool& pool,
                    SlideOver slide) {
  if (geometry.pixels() == 0 || out.channels == 0) return;
  const auto is_flat = [](const WindowAxis& axis) { return axis.input == 1 && axis.output == 1; };
  const auto along = !is_flat(geometry.z) ? &Geometry::z : !is_flat(geometry.y) ? &Geometry::y : &Geometry::x;
  const WindowAxis& axis = geometry.*along;
  const int64_t in_pixels = geometry.z.input * geometry.y.input * geometry.x.input;
  const int64_t out_pixels = geometry.pixels() / geometry.batch;
  const int64_t in_line = in_pixels / std::max<int64_t>(axis.input, 1);
  const int64_t out_line = out_pixels / axis.output;
  const int64_t line_bytes =
      axis.stride * in_line * in.channels * in.element_size + out_line * out.channels * out.element_size;
  // Bands read their shared lines twice.
  const int64_t lines =
      std::max(cache_sizes().level2 / 4 / line_bytes, 2 * (axis.size - 1) * axis.dilation / axis.stride + 1);
  int64_t bands = ceil_div(axis.output, lines);
  if (axis.output * line_bytes >= 2 * kTaskBytes)
    bands = std::min(round_up(bands, ceil_div(pool.size(), geometry.batch)), axis.output);

  const auto take_band = [&](int64_t image, Interval outputs) {
    Geometry band = geometry;
    band.batch = 1;
    int64_t first = 0;
    band.*along = part_of(axis, outputs, first);
    const int64_t read = (band.*along).input * in_line;
    const int64_t written = outputs.size() * out_line;
    const Scratch pixels(read * in.channels * in.element_size);
    const Scratch results(written * out.channels * out.element_size);
    const auto* from = static_cast<const std::byte*>(in.data) +
                       (image * in.channels * in_pixels + first * in_line) * in.element_size;
    auto* to = static_cast<std::byte*>(out.data) +
               (image * out.channels * out_pixels + outputs.begin * out_line) * out.element_size;
    TileCopy(in.element_size, {1, in_pixels}, {in.channels, 1})(from, pixels.as<std::byte>(), read,
                                                                in.channels);
    slide(pixels.as<void>(), band, results.as<void>());
    TileCopy(out.element_size, {1, out.channels}, {out_pixels, 1})(results.as<std::byte>(), to, out.channels,
                                                                   written);
  };
  pool.for_ranges(geometry.batch * bands, grain_for(axis.output * line_bytes / bands),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t task = begin; task < end; ++task) {
                      const int64_t band = task % bands;
                      take_band(task / bands, {axis.output * band / bands, axis.output * (band + 1) / bands});
                    }
                  });
}

}  // namespace unbent::kernels
