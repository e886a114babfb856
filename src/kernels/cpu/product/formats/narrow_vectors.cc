#include "kernels/cpu/product/formats/narrow_vectors.h"

#include "kernels/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/formats/narrow_vectors.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/product/tiles/codes-inl.h"
#include "kernels/cpu/product/tiles/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kStreamDistance = 4096;

template <int kBits, bool kHasZeros>
HWY_FLATTEN void widen_codes(Strip strip, OutputRows to) {
  uintptr_t ahead = reinterpret_cast<uintptr_t>(strip.panel) + kStreamDistance;
  strip.ahead_step = Tile::kTurn * kPanelWidth * kWordBytes;
  BlockReader<kPanelVectors> reader(strip, ahead);
  for (int64_t k = 0; k < strip.depth;) {
    const int64_t end = reader.enter_block(k);
    Floats scales[kPanelVectors];
    UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) scales[v] = reader.scale(v);
    for (; k < end; k += 32 / kBits) {
      reader.for_each_depth<kBits, kHasZeros>(
          [&](int, int i, const Floats(&weights)[kPanelVectors]) HWY_ATTR {
            UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v)
                store_floats(weights[v] * scales[v], to.row(k + i) + v * kFloatLanes);
          });
    }
  }
}

template <Right kRight>
HWY_FLATTEN void widen_halves(const std::byte* row, int64_t depth, OutputRows to) {
  for (int64_t k = 0; k < depth; ++k, row += kPanelWidth * kHalfBytes) {
    prefetch(reinterpret_cast<uintptr_t>(row) + kStreamDistance);
    UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v)
        store_floats(load_halves<kRight>(row, v), to.row(k) + v * kFloatLanes);
  }
}

void round_run(const float* x, RoundedRun& run) {
  Floats largest = splat(0);
  Floats nan_unless_finite = splat(0);
  for (int64_t i = 0; i < RoundedRun::kLength; i += kFloatLanes) {
    largest = hn::Max(largest, hn::Abs(load_floats(x + i)));
    nan_unless_finite = hn::MulAdd(load_floats(x + i), splat(0), nan_unless_finite);
  }
  const Floats scale = hn::Max(hn::MaxOfLanes(FloatTag(), largest) / splat(INT8_MAX),
                               splat(std::numeric_limits<float>::min()));
  const hn::Rebind<int8_t, IntTag> bytes;
  Floats sum = nan_unless_finite;
  for (int64_t i = 0; i < RoundedRun::kLength; i += kFloatLanes) {
    const Ints codes = hn::NearestInt(load_floats(x + i) / scale);
    hn::StoreU(hn::DemoteTo(bytes, codes), bytes, run.codes + i);
    sum += to_floats(codes);
  }
  run.scale = hn::GetLane(scale);
  run.sum_of_codes = sum_of_lanes(sum);
}

}  // namespace

void expand_codes(int bits, const Strip& strip, OutputRows to) {
  if (strip.has_zeros) return (bits == 4 ? widen_codes<4, true> : widen_codes<8, true>)(strip, to);
  (bits == 4 ? widen_codes<4, false> : widen_codes<8, false>)(strip, to);
}

void expand_halves(Right right, const std::byte* panel, int64_t depth, OutputRows to) {
  (right == Right::Float16 ? widen_halves<Right::Float16> : widen_halves<Right::Bfloat16>)(panel, depth, to);
}

void round_runs(Rows a, int64_t rows, int64_t depth, RowsOf<RoundedRun> to) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < depth / RoundedRun::kLength; ++i)
      round_run(a.row(row) + i * RoundedRun::kLength, to.row(row)[i]);
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void expand_codes(int bits, const Strip& strip, OutputRows to) {
  UNBENT_DISPATCH(expand_codes)(bits, strip, to);
}

void expand_halves(Right right, const std::byte* panel, int64_t depth, OutputRows to) {
  UNBENT_DISPATCH(expand_halves)(right, panel, depth, to);
}

void round_runs(Rows a, int64_t rows, int64_t depth, RowsOf<RoundedRun> to) {
  UNBENT_DISPATCH(round_runs)(a, rows, depth, to);
}

}  // namespace unbent::kernels
#endif
