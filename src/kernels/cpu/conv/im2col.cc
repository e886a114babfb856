#include "kernels/cpu/conv/im2col.h"

namespace unbent::kernels {
namespace {

/// Runs are often a few floats long, too short for memcpy.
void copy_runs(Rows from, int64_t runs, int64_t length, OutputRows to) {
  constexpr int64_t kLong = 64;
  if (length < kQuad || length >= kLong) {
    for (int64_t run = 0; run < runs; ++run) std::copy_n(from.row(run), length, to.row(run));
    return;
  }
  for (int64_t offset = 0; offset < length; offset += kQuad) {
    const int64_t at = std::min(offset, length - kQuad);
#pragma GCC unroll 4
    for (int64_t run = 0; run < runs; ++run) store_quad(load_quad(from.row(run) + at), to.row(run) + at);
  }
}

Interval overlap(Interval a, Interval b) {
  const int64_t begin = std::clamp(a.begin, b.begin, b.end);
  return {begin, std::clamp(a.end, begin, b.end)};
}

/// Copies from one input row to the patches of `outputs`, which start at `to`.
void copy_taps(Rows row, int64_t channels, const WindowAxis& x, Interval outputs, OutputRows to) {
  const auto copy = [&](Interval part, int64_t tap, int64_t taps) {
    if (part.size() == 0) return;
    copy_runs({row.row(x.position(part.begin, tap)), row.stride * x.stride}, part.size(), taps * channels,
              to.from(part.begin - outputs.begin, tap * channels));
  };
  if (x.dilation != 1 || row.stride != channels) {
    for (int64_t tap = 0; tap < x.size; ++tap) copy(overlap(x.outputs_inside(tap), outputs), tap, 1);
    return;
  }
  const auto copy_clipped = [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Interval taps = x.taps_inside(index);
      if (taps.size() > 0) copy({index, index + 1}, taps.begin, taps.size());
    }
  };
  const Interval inner = overlap({x.outputs_inside(0).begin, x.outputs_inside(x.size - 1).end}, outputs);
  copy_clipped(outputs.begin, inner.begin);
  copy(inner, 0, x.size);
  copy_clipped(inner.end, outputs.end);
}

void clear_padded(const Geometry& geometry, const Line& line, Interval outputs, int64_t depth,
                  OutputRows to) {
  const WindowAxis& x = geometry.x;
  const bool rows_inside = geometry.z.taps_inside(line.z).size() == geometry.z.size &&
                           geometry.y.taps_inside(line.y).size() == geometry.y.size;
  const Interval whole{x.outputs_inside(0).begin, x.outputs_inside(x.size - 1).end};
  const Interval inner = overlap(rows_inside ? whole : Interval{}, outputs);
  for (const Interval edge : {Interval{outputs.begin, inner.begin}, Interval{inner.end, outputs.end}}) {
    for (int64_t index = edge.begin; index < edge.end; ++index)
      std::fill_n(to.row(index - outputs.begin), depth, 0.0F);
  }
}

}  // namespace

void im2col(Rows pixels, int64_t channels, const Geometry& geometry, int64_t first, int64_t count,
            OutputRows to) {
  const int64_t width = geometry.x.output;
  for (int64_t done = 0; done < count;) {
    const Line line = geometry.line((first + done) / width);
    const int64_t begin = (first + done) % width;
    const Interval outputs{begin, std::min(width, begin + count - done)};
    clear_padded(geometry, line, outputs, geometry.taps() * channels, to.from(done, 0));
    geometry.for_each_input_row(line, [&](int64_t tap, int64_t pixel) {
      copy_taps(pixels.from(pixel, 0), channels, geometry.x, outputs, to.from(done, tap * channels));
    });
    done += outputs.size();
  }
}

}  // namespace unbent::kernels
