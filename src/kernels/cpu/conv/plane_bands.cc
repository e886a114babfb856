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

  const int64_t group = std::clamp<int64_t>(kTaskBytes / (axis.output * line_bytes), 1, geometry.batch);

  const auto take_band = [&](Interval images, Interval outputs) {
    Geometry band = geometry;
    band.batch = images.size();
    int64_t first = 0;
    band.*along = part_of(axis, outputs, first);
    const int64_t read = (band.*along).input * in_line;
    const int64_t written = outputs.size() * out_line;
    const int64_t read_bytes = read * in.channels * in.element_size;
    const int64_t written_bytes = written * out.channels * out.element_size;
    const Scratch pixels(band.batch * read_bytes);
    const Scratch results(band.batch * written_bytes);
    const TileCopy to_pixels(in.element_size, {1, in_pixels}, {in.channels, 1});
    const TileCopy to_planes(out.element_size, {1, out.channels}, {out_pixels, 1});
    const auto at = [&](const ImagePlanes& planes, int64_t size, int64_t image, int64_t pixel) {
      return static_cast<std::byte*>(planes.data) +
             ((images.begin + image) * planes.channels * size + pixel) * planes.element_size;
    };
    for (int64_t i = 0; i < band.batch; ++i)
      to_pixels(at(in, in_pixels, i, first * in_line), pixels.as<std::byte>() + i * read_bytes, read,
                in.channels);
    slide(pixels.as<void>(), band, results.as<void>());
    for (int64_t i = 0; i < band.batch; ++i)
      to_planes(results.as<std::byte>() + i * written_bytes, at(out, out_pixels, i, outputs.begin * out_line),
                out.channels, written);
  };
  pool.for_ranges(ceil_div(geometry.batch, group) * bands,
                  grain_for(group * axis.output * line_bytes / bands), [&](int64_t begin, int64_t end) {
                    for (int64_t task = begin; task < end; ++task) {
                      const int64_t band = task % bands;
                      const int64_t image = task / bands * group;
                      take_band({image, std::min(image + group, geometry.batch)},
                                {axis.output * band / bands, axis.output * (band + 1) / bands});
                    }
                  });
}

}  // namespace unbent::kernels
