#include "kernels/cpu/conv/plane_filters.h"

#include "base/cancellation.h"
#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/nest.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/plane_filters.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Their sums share AVX2's registers with a column of seven taps.
constexpr int kLines = 8;

/// Sums kTaps rows of the window, for kLines lines of `width` outputs. They start from `bias`, or if that is
/// null from what `to` holds.
template <int kTaps>
HWY_FLATTEN void add_rows(Rows from, const float* weights, const WindowAxis x, int64_t width,
                          const float* bias, OutputRows to) {
  for (int64_t column = 0; column < width; column += kFloatLanes) {
    Floats sums[kLines];
    UNBENT_UNROLLED for (Floats& sum : sums) sum = splat(0);
    for (int64_t tap = 0; tap < x.size; ++tap) {
      Floats taps[kTaps];
      UNBENT_UNROLLED for (int k = 0; k < kTaps; ++k) taps[k] = splat(weights[k * x.size + tap]);
      const float* input = from.data + column + tap * x.dilation;
      UNBENT_UNROLLED for (int row = 0; row < kLines + kTaps - 1; ++row, input += from.stride) {
        Floats value = load_floats(input);
#if HWY_TARGET <= HWY_AVX2
        asm("" : "+v"(value.raw));  // or it is loaded again for each use
#endif
        UNBENT_UNROLLED for (int k = 0; k < kTaps; ++k) {
          if (row >= k && row - k < kLines) sums[row - k] = hn::MulAdd(value, taps[k], sums[row - k]);
        }
      }
    }
    UNBENT_UNROLLED for (int line = 0; line < kLines; ++line) {
      float* out = to.row(line) + column;
      store_floats(sums[line] + (bias != nullptr ? splat(*bias) : load_floats(out)), out);
    }
  }
}

/// Copies what the windows of some outputs read of a plane, with its padding.
void copy_padded(const float* plane, const Geometry& geometry, Interval lines, int64_t first_column,
                 OutputRows to) {
  const WindowAxis& y = geometry.y;
  const int64_t left = geometry.x.position(first_column, 0);
  const Interval inside = steps_within(left, 1, to.stride, geometry.x.input);
  const auto clear = [](float* first, int64_t count) HWY_ATTR {
    for_vectors(count, [=](int64_t i, auto part) HWY_ATTR { part.store(splat(0), first + i); });
  };
  for (int64_t row = 0; row < lines.size() + y.size - 1; ++row) {
    const int64_t source = y.position(lines.begin, row);
    const Interval own = source >= 0 && source < y.input ? inside : Interval{};
    clear(to.row(row), own.begin);
    if (own.size() > 0) {
      transform_floats(plane + source * geometry.x.input + left + own.begin, to.row(row) + own.begin,
                       own.size(), [](Floats v) HWY_ATTR { return v; });
    }
    clear(to.row(row) + own.end, to.stride - own.end);
  }
}

}  // namespace

/// `epilogue` starts at the plane's first output, and its bias is the plane's.
void filter_block(const float* plane, const Geometry& geometry, const float* weights,
                  const Epilogue& epilogue, Interval lines, Interval columns) {
  constexpr std::array kByRows{add_rows<1>, add_rows<2>, add_rows<3>, add_rows<4>,
                               add_rows<5>, add_rows<6>, add_rows<7>};
  const WindowAxis& x = geometry.x;
  const WindowAxis& y = geometry.y;
  const int64_t width = round_up(columns.size(), kFloatLanes);
  const int64_t height = round_up(lines.size(), kLines);
  const int64_t stride = round_up(width + (x.size - 1) * x.dilation, kFloatLanes);
  const Scratch memory((kLines * width + (height + y.size - 1) * stride) * sizeof(float));
  const OutputRows sums{memory.as<float>(), width};
  const OutputRows padded{sums.row(kLines), stride};
  copy_padded(plane, geometry, {lines.begin, lines.begin + height}, columns.begin, padded);
  const float bias = epilogue.bias != nullptr ? *epilogue.bias : 0;
  const int64_t passes = ceil_div(y.size, std::ssize(kByRows));
  WorkMeter meter;
  for (int64_t line = 0; line < lines.size(); line += kLines) {
    for (int64_t pass = 0, row = 0; pass < passes; ++pass) {
      const int64_t end = y.size * (pass + 1) / passes;
      meter.add(x.size * width);
      kByRows[end - row - 1]({padded.row(line + row), stride}, weights + row * x.size, x, width,
                             pass == 0 ? &bias : nullptr, sums);
      row = end;
    }
    finish_rows(epilogue.from((lines.begin + line) * x.output + columns.begin, 0).every(x.output), sums,
                std::min<int64_t>(kLines, lines.size() - line), columns.size());
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

bool can_filter_planes(const Geometry& geometry) {
  return geometry.z.input == 1 && geometry.z.is_pointwise() && geometry.y.output >= 6 &&
         geometry.y.stride == 1 && geometry.y.dilation == 1 && geometry.x.stride == 1;
}

void filter_planes(const float* images, int64_t channels, const Geometry& geometry, const float* weights,
                   const Epilogue& epilogue, ThreadPool& pool) {
  constexpr int64_t kWidest = 192;
  constexpr int64_t kWorkPerTask = 1 << 18;
  const WindowAxis& x = geometry.x;
  const WindowAxis& y = geometry.y;
  // Blocks copy the inputs that they share again.
  const int64_t width =
      round_up(ceil_div(x.output, ceil_div(x.output, std::max(kWidest, x.size * x.dilation))), 16);
  const int64_t height = round_up(std::max<int64_t>(32, 2 * y.size), 8);
  const int64_t across = ceil_div(x.output, width);
  const int64_t blocks = ceil_div(y.output, height) * across;
  const int64_t work = width * std::min(height, y.output) * (geometry.taps() + 32);
  pool.for_ranges(
      geometry.batch * channels * blocks, kWorkPerTask / work + 1, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t plane = task / blocks;
          const int64_t top = task % blocks / across * height;
          const int64_t left = task % across * width;
          Epilogue own = epilogue.from(plane * y.output * x.output, 0);
          if (own.bias != nullptr) own.bias += plane % channels;
          UNBENT_DISPATCH(filter_block)(
              images + plane * y.input * x.input, geometry, weights + plane % channels * geometry.taps(), own,
              {top, std::min(top + height, y.output)}, {left, std::min(left + width, x.output)});
        }
      });
}

}  // namespace unbent::kernels
#endif
