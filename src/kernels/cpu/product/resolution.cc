#include "kernels/cpu/product/resolution.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/resolution.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/product/tiles/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

void measure_depths(const Float32Weights& weights, int64_t begin, int64_t end, float* norms) {
  for (int64_t k = begin; k < end; ++k) {
    Floats squares = splat(0);
    Floats largest = splat(0);
    for (int64_t column = 0; column < weights.columns(); column += kPanelWidth) {
      for (int64_t lane = 0; lane < kPanelWidth; lane += kFloatLanes) {
        const Floats value = load_floats(weights.floats(column) + k * kPanelWidth + lane);
        squares = hn::MulAdd(value, value, squares);
        largest = hn::Max(largest, hn::Abs(value));
      }
    }
    // Squares of tiny weights vanish, but only a depth of zeros may have a norm of zero.
    norms[k] = std::max(std::sqrt(sum_of_lanes(squares)), sum_of_lanes(largest) / kFloatLanes);
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

std::vector<float> input_gains(const Float32Weights& weights, ThreadPool& pool) {
  std::vector<float> norms(weights.depth());
  pool.for_ranges(weights.depth(), 64, [&](int64_t begin, int64_t end) {
    UNBENT_DISPATCH(measure_depths)(weights, begin, end, norms.data());
  });
  return norms;
}

}  // namespace unbent::kernels
#endif
