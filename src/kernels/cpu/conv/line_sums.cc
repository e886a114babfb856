#include "kernels/cpu/conv/line_sums.h"

#include <algorithm>

#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/line_sums.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

constexpr int kMostVectors = 4;
/// Their sums, a weight and the inputs must fit the registers.
constexpr int kMostOutputs = HWY_TARGET == HWY_AVX2 ? 3 : 4;

template <int kOutputs, int kVectors>
HWY_INLINE void sum_tile(const LineSums& call, int64_t output, int64_t place, int64_t width) {
  const int64_t last = std::min((kVectors - 1) * kFloatLanes, width - kFloatLanes - place);
  const auto at = [=](int vector) { return vector + 1 < kVectors ? vector * kFloatLanes : last; };
  Floats sums[kOutputs][kVectors];
  UNBENT_UNROLLED for (int i = 0; i < kOutputs * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
  for (const SourceRow& row : call.rows) {
    const float* inputs = row.planes + call.group.input + place;
    const float* weights = row.weights + call.group.weights + output;
    for (const LineTerm& term : call.terms) {
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const Floats value = load_floats(inputs + term.input + at(v));
        UNBENT_UNROLLED for (int o = 0; o < kOutputs; ++o) {
          sums[o][v] = hn::MulAdd(value, splat(weights[term.weights + o]), sums[o][v]);
        }
      }
    }
  }
  const OutputRows to = call.to.from(output, place);
  UNBENT_UNROLLED for (int o = 0; o < kOutputs; ++o) {
    const Floats bias = splat(call.bias != nullptr ? call.bias[output + o] : 0);
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) store_floats(sums[o][v] + bias, to.row(o) + at(v));
  }
}

template <int kOutputs>
void sum_outputs(const LineSums& call, int64_t output, int64_t width) {
  int64_t place = 0;
  for (; place + (kMostVectors - 1) * kFloatLanes < width; place += kMostVectors * kFloatLanes)
    sum_tile<kOutputs, kMostVectors>(call, output, place, width);
  const int64_t left = (width - place + kFloatLanes - 1) / kFloatLanes;
  if (left == 3) sum_tile<kOutputs, 3>(call, output, place, width);
  if (left == 2) sum_tile<kOutputs, 2>(call, output, place, width);
  if (left == 1) sum_tile<kOutputs, 1>(call, output, place, width);
}

}  // namespace

int64_t line_lanes() { return kFloatLanes; }
int64_t line_outputs() { return kMostOutputs; }

void sum_lines(const LineSums& call, int64_t width) {
  constexpr decltype(&sum_outputs<1>) kByCount[] = {sum_outputs<1>, sum_outputs<2>, sum_outputs<3>,
                                                    sum_outputs<kMostOutputs>};
  for (int64_t output = 0; output < call.outputs; output += kMostOutputs)
    kByCount[std::min<int64_t>(call.outputs - output, kMostOutputs) - 1](call, output, width);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

int64_t line_lanes() { return UNBENT_DISPATCH(line_lanes)(); }
int64_t line_outputs() { return UNBENT_DISPATCH(line_outputs)(); }

void sum_lines(const LineSums& sums, int64_t width) { UNBENT_DISPATCH(sum_lines)(sums, width); }

}  // namespace unbent::kernels
#endif
