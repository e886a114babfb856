// The arithmetic on a panel of queries. Include after <hwy/foreach_target.h>.
//
// Each lane holds a query, so every buffer is transposed: a row of kVectors vectors for each column of
// q, each key, or each column of the output. Softmax then needs no sum across lanes, and both
// products read k and v in place, an element at a time.

#if defined(UNBENT_ATTENTION_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_ATTENTION_PANEL_INL_H
#undef UNBENT_ATTENTION_PANEL_INL_H
#else
#define UNBENT_ATTENTION_PANEL_INL_H
#endif

#include <optional>

#include "kernels/cpu/lanes-inl.h"
#include "kernels/cpu/math-inl.h"
#include "kernels/cpu/product/tiles/tile.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// out = a b + out kept, where `kept` is a row of factors, or null for zero.
template <int kVectors>
HWY_INLINE void multiply_panel(StridedMatrix a, int64_t rows, int64_t depth, const Floats* b,
                               const Floats* kept, Floats* out) {
  static const Tile& tile = strided_tile(kVectors * kFloatLanes);
  Strip strip{.a = as_bytes(Rows{a.data, a.row_stride}),
              .a_step = a.column_stride * kWordBytes,
              .panel = reinterpret_cast<const std::byte*>(b),
              .depth = depth,
              .kept = reinterpret_cast<const float*>(kept),
              .to = {reinterpret_cast<float*>(out), tile.columns}};
  tile.multiply(Heights(rows, tile.rows), strip);
}

inline void cap_scores(std::optional<float> cap, float* scores, int64_t count) {
  if (cap)
    transform_floats(scores, scores, count,
                     [factor = *cap](Floats x) HWY_ATTR { return tanh(x) * splat(factor); });
}

/// A weight this far below its row's largest is too small for a normal float, and counts as zero. Denormal
/// weights, which a mask of -100 would give, are many times slower to multiply on some processors.
inline constexpr float kExpCutoff = -88.0F;

/// e^x for x <= 0, and 0 below kExpCutoff. Four operations shorter than exp_nonpositive, for an error
/// that grows to 1e-6 in the least weights.
HWY_INLINE Floats weight_of(Floats x) {
  // At the cutoff, the power of two has the bits of zero.
  constexpr float kShift = kRounder + 127;
  x = at_least(x, splat(kExpCutoff));
  const Floats rounded = hn::MulAdd(x, splat(kLog2E), splat(kShift));
  const Floats fraction = hn::MulSub(x, splat(kLog2E), hn::Sub(rounded, splat(kShift)));
  const Floats mantissa =
      polynomial(fraction, 0.00132647274F, 0.00967151297F, 0.0555073375F, 0.240222421F, 0.693146978F, 1.0F);
  return hn::Mul(mantissa, power_of_two(hn::BitCast(IntTag(), rounded)));
}

/// One step of the online softmax: turns a block of scores into weights, updates each query's
/// largest score and sum of weights, and gives the factor by which earlier weights shrink.
template <int kVectors>
HWY_NOINLINE void weigh_panel(Floats* scores, int64_t keys, Floats* peaks, Floats* sums, Floats* kept) {
  Floats peak[kVectors];
  Floats sum[kVectors];
  HWY_UNROLL(16)
  for (int i = 0; i < kVectors; ++i) peak[i] = peaks[i];
  HWY_UNROLL(4)
  for (int64_t key = 0; key < keys; ++key) {
    HWY_UNROLL(16)
    for (int i = 0; i < kVectors; ++i) peak[i] = hn::Max(peak[i], scores[key * kVectors + i]);
  }
  HWY_UNROLL(16)
  for (int i = 0; i < kVectors; ++i) {
    kept[i] = weight_of(hn::Sub(peaks[i], peak[i]));
    peaks[i] = peak[i];
    sum[i] = splat(0);
  }
  for (Floats* row = scores; row != scores + keys * kVectors; row += kVectors) {
    HWY_UNROLL(16)
    for (int i = 0; i < kVectors; ++i) {
      const Floats weight = weight_of(hn::Sub(row[i], peaks[i]));
      row[i] = weight;
      sum[i] = hn::Add(sum[i], weight);
    }
  }
  HWY_UNROLL(16)
  for (int i = 0; i < kVectors; ++i) sums[i] = hn::MulAdd(sums[i], kept[i], sum[i]);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
