#include "kernels/cpu/product/resolution.h"

#include <algorithm>
#include <cmath>

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/resolution.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"
#include "kernels/cpu/product/tiles/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

void measure_depths(const float* panel, int64_t depth, double* squares) {
  for (int64_t k = 0; k < depth; k += kFloatLanes) {
    const int64_t rows = std::min(kFloatLanes, depth - k);
    const StridedMatrix part{panel + k * kPanelWidth, kPanelWidth};
    float sums[kFloatLanes];
    float sizes[kFloatLanes];
    store_floats(reduce_rows(part, rows, kPanelWidth,
                             [](Floats x, int64_t, Floats sum) HWY_ATTR { return hn::MulAdd(x, x, sum); }),
                 sums);
    store_floats(reduce_rows(part, rows, kPanelWidth,
                             [](Floats x, int64_t, Floats sum) HWY_ATTR { return sum + hn::Abs(x); }),
                 sizes);
    // Squares of tiny weights vanish, but only a depth of zeros may have a norm of zero.
    for (int64_t i = 0; i < rows; ++i)
      squares[k + i] = std::max<double>(sums[i], double{sizes[i]} * sizes[i] / kPanelWidth);
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

std::vector<float> input_gains(const FloatSource& weights, int64_t panels, ThreadPool& pool) {
  const int64_t width = Float32Weights::panel_width();
  const int64_t all = ceil_div(weights.columns, width);
  const int64_t depth = weights.depth;
  panels = std::min(panels, all);
  std::vector<double> squares(panels * depth);
  pool.for_ranges(panels, 512 / depth + 1, [&](int64_t begin, int64_t end) {
    const Scratch panel(depth * width * sizeof(float));
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = all * i / panels * width;
      weights.write(first, std::min(width, weights.columns - first), {panel.as<float>(), width});
      UNBENT_DISPATCH(measure_depths)(panel.as<float>(), depth, &squares[i * depth]);
    }
  });
  std::vector<float> norms(depth);
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t i = 1; i < panels; ++i) squares[k] += squares[i * depth + k];
    norms[k] = static_cast<float>(std::sqrt(squares[k]));
  }
  return norms;
}

}  // namespace unbent::kernels
#endif
