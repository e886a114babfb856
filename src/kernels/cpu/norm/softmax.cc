#include "kernels/cpu/norm/softmax.h"

#include "base/cancellation.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/reduce/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm/softmax.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.h"
#include "kernels/cpu/reduce/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// For a logarithm, the terms of a sum that are exactly 1 are counted apart: small ones would be lost beside
/// them.
HWY_INLINE Floats log_one_plus(Floats x) {
  const Floats rounded = hn::Add(x, splat(1));
  return hn::Add(log(rounded), hn::Div(hn::Sub(x, hn::Sub(rounded, splat(1))), rounded));
}

/// The sum of e^(x - peak) over a row: less 1 for a logarithm, and otherwise with the terms left in `out`.
template <bool kLogarithm>
HWY_INLINE float sum_of_exponentials(const float* x, int64_t length, float peak, float* out) {
  double total = 0;
  int64_t peaks = 0;
  for (int64_t first = 0; first < length; first += kRunLength / 4) {
    if (first > 0 && first % (kRunLength << 6) == 0) poll_cancellation();
    Floats sum = splat(0);
    for_vectors(std::min(kRunLength / 4, length - first), [&](int64_t i, auto part) HWY_ATTR {
      const Floats shifted = part.padded(hn::Sub(part.load(x + first + i), splat(peak)), -kInfinity);
      const Floats e = exp_nonpositive(shifted);
      if constexpr (kLogarithm) {
        const auto is_peak = hn::Eq(shifted, splat(0));
        peaks += static_cast<int64_t>(hn::CountTrue(FloatTag(), is_peak));
        sum = hn::IfThenElse(is_peak, sum, hn::Add(sum, e));
      } else {
        part.store(e, out + first + i);
        sum = hn::Add(sum, e);
      }
    });
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(kLogarithm ? total + static_cast<double>(peaks - 1) : total);
}

/// Short rows go a few at a time through each stage, so that their long chains of latency overlap.
template <bool kLogarithm>
void softmax_rows(const Panel& panel, const float* first_in, float* first_out) {
  constexpr int64_t kMostRows = 8;
  const int64_t length = panel.length;
  const int64_t batch = length <= 256 ? kMostRows : kLogarithm && length <= 2048 ? 4 : 1;
  for (int64_t top = 0; top < panel.width; top += batch) {
    const int64_t rows = std::min(batch, panel.width - top);
    const auto in = [&](int64_t row) { return first_in + (top + row) * panel.in.across; };
    const auto out = [&](int64_t row) { return first_out + (top + row) * panel.out.across; };
    float peaks[kMostRows];
    float sums[kMostRows];
    for (int64_t r = 0; r < rows; ++r) peaks[r] = fold_row<Combine::Max>(in(r), length);
    for (int64_t r = 0; r < rows; ++r)
      sums[r] = sum_of_exponentials<kLogarithm>(in(r), length, peaks[r], out(r));
    if constexpr (kLogarithm)
      transform_floats(sums, sums, rows, [](Floats excess) HWY_ATTR { return log_one_plus(excess); });
    for (int64_t r = 0; r < rows; ++r) {
      if constexpr (kLogarithm) {
        const Floats shift = splat(sums[r]);
        const Floats peak = splat(peaks[r]);
        transform_floats(in(r), out(r), length,
                         [=](Floats v) HWY_ATTR { return hn::Sub(hn::Sub(v, peak), shift); });
      } else {
        const Floats factor = splat(1 / sums[r]);
        transform_floats(out(r), out(r), length, [=](Floats e) HWY_ATTR { return hn::Mul(e, factor); });
      }
    }
  }
}

constexpr int64_t kStrip = 128;
constexpr int64_t kShortRow = 8;

/// For at most kStrip columns.
void softmax_columns(const Panel& panel, const float* x, int64_t width, bool logarithm, float* out) {
  float peaks[kStrip];
  float sums[kStrip] = {};
  float lost[kStrip] = {};
  float counts[kStrip] = {};
  std::fill_n(peaks, kStrip, -kInfinity);
  const auto for_elements = [&](auto body) HWY_ATTR {
    for (int64_t row = 0; row < panel.length; ++row) {
      for_vectors(width, [&](int64_t c, auto part) HWY_ATTR {
        body(x + row * panel.in.along + c, out + row * panel.out.along + c, c, part);
      });
    }
  };
  for_elements([&](const float* from, float* /*to*/, int64_t c, auto part)
                   HWY_ATTR { store_floats(hn::Max(load_floats(peaks + c), part.load(from)), peaks + c); });
  for_elements([&](const float* from, float* to, int64_t c, auto part) HWY_ATTR {
    const Floats shifted = hn::Sub(part.load(from), load_floats(peaks + c));
    Floats e = exp_nonpositive(shifted);
    part.store(logarithm ? shifted : e, to);
    if (logarithm) {
      const auto is_peak = hn::Eq(shifted, splat(0));
      store_floats(hn::Add(load_floats(counts + c), hn::IfThenElseZero(is_peak, splat(1))), counts + c);
      e = hn::IfThenZeroElse(is_peak, e);
    }
    // Kahan's summation, for long columns.
    const Floats term = hn::Add(e, load_floats(lost + c));
    const Floats sum = hn::Add(load_floats(sums + c), term);
    store_floats(hn::Sub(term, hn::Sub(sum, load_floats(sums + c))), lost + c);
    store_floats(sum, sums + c);
  });
  for (int64_t c = 0; c < width; c += kFloatLanes) {
    const Floats sum = load_floats(sums + c);
    store_floats(logarithm ? log_one_plus(hn::Add(sum, hn::Sub(load_floats(counts + c), splat(1))))
                           : hn::Div(splat(1), sum),
                 sums + c);
  }
  for_elements([&](const float* /*from*/, float* to, int64_t c, auto part) HWY_ATTR {
    const Floats total = load_floats(sums + c);
    part.store(logarithm ? hn::Sub(part.load(to), total) : hn::Mul(part.load(to), total), to);
  });
}

}  // namespace

void softmax_panel(const Panel& panel, const float* x, bool logarithm, float* out) {
  if (panel.has_columns()) {
    for (int64_t c = 0; c < panel.width; c += kStrip) {
      softmax_columns(panel, x + c, std::min(kStrip, panel.width - c), logarithm, out + c);
    }
  } else if (panel.length <= kShortRow && panel.width >= kFloatLanes) {
    // Turned into columns, short rows fill the vectors.
    float turned[kShortRow * kStrip];
    const auto bytes = [](auto* floats) { return reinterpret_cast<std::byte*>(const_cast<float*>(floats)); };
    const TileCopy into_columns(sizeof(float), {1, panel.in.across}, {kStrip, 1});
    const TileCopy into_rows(sizeof(float), {1, kStrip}, {panel.out.across, 1});
    for (int64_t c = 0; c < panel.width; c += kStrip) {
      const int64_t width = std::min(kStrip, panel.width - c);
      into_columns(bytes(x + c * panel.in.across), bytes(turned), panel.length, width);
      softmax_columns({panel.length, width, {kStrip, 1}, {kStrip, 1}}, turned, width, logarithm, turned);
      into_rows(bytes(turned), bytes(out + c * panel.out.across), width, panel.length);
    }
  } else {
    logarithm ? softmax_rows<true>(panel, x, out) : softmax_rows<false>(panel, x, out);
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void softmax(const Strided& in, const Strided& out, int axis, bool logarithm, ThreadPool& pool) {
  if (in.count() == 0) return;
  Panels panels;
  panels.prepare(in.shape, in.strides, out.strides, 1U << axis);
  const auto suits_vectors = [&panel = panels.panel()] {
    return panel.has_columns() || panel.length == 1 || (panel.has_rows() && panel.out.along == 1);
  };
  const float* x = in.as<float>();
  if (!suits_vectors()) {
    copy(in, out, pool);
    x = out.as<float>();
    panels.prepare(in.shape, out.strides, out.strides, 1U << axis);
    UNBENT_CHECK(suits_vectors());
  }
  panels.run(24, pool, [&](const Panel& panel, int64_t in_offset, int64_t out_offset) {
    UNBENT_DISPATCH(softmax_panel)(panel, x + in_offset, logarithm, out.as<float>() + out_offset);
  });
}

}  // namespace unbent::kernels
#endif
