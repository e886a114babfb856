#include "kernels/cpu/norm/softmax.h"

#include "base/cancellation.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/move/copy.h"
#include "kernels/cpu/reduce/turned.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm/softmax.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"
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

/// A NaN may be missed, since it spoils the sum anyway.
HWY_INLINE Floats largest_in_lanes(const float* x, int64_t length) {
  Floats peaks[4] = {splat(-kInfinity), splat(-kInfinity), splat(-kInfinity), splat(-kInfinity)};
  int64_t done = 0;
  for (; done + 4 * kFloatLanes <= length; done += 4 * kFloatLanes) {
    UNBENT_UNROLLED for (int v = 0; v < 4; ++v) peaks[v] =
        hn::Max(peaks[v], load_floats(x + done + v * kFloatLanes));
  }
  for_vectors(length - done, [&](int64_t i, auto part) HWY_ATTR {
    peaks[0] = hn::Max(peaks[0], part.padded(part.load(x + done + i), -kInfinity));
  });
  return hn::Max(hn::Max(peaks[0], peaks[1]), hn::Max(peaks[2], peaks[3]));
}

/// Part of a row, and the like part of one that comes later.
struct RowRun {
  const float* x;
  float* out;
  const float* later_x;
  float* later_out;
};

/// The sums of e^(x - peak) in each lane. For a logarithm the ones are counted apart, and otherwise the terms
/// are left in `out`. Meanwhile it fetches the later row, since no other stage has the time.
template <bool kLogarithm>
HWY_INLINE Floats sum_exponentials(const RowRun& run, int64_t length, float peak, int64_t& ones) {
  Floats sum = splat(0);
  const auto take = [&]<int kVectors>(int64_t first, auto part) HWY_ATTR {
    Floats shifted[kVectors];
    Floats terms[kVectors];
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) {
      __builtin_prefetch(run.later_x + first + v * kFloatLanes);
      __builtin_prefetch(run.later_out + first + v * kFloatLanes, 1);
      shifted[v] = part.padded(part.load(run.x + first + v * kFloatLanes) - splat(peak), -kInfinity);
    }
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) terms[v] = exp_nonpositive(shifted[v]);
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) {
      if constexpr (kLogarithm) {
        const auto is_peak = hn::Eq(shifted[v], splat(0));
        ones += static_cast<int64_t>(hn::CountTrue(FloatTag(), is_peak));
        sum = hn::IfThenElse(is_peak, sum, sum + terms[v]);
      } else {
        part.store(terms[v], run.out + first + v * kFloatLanes);
        sum += terms[v];
      }
    }
  };
  // An exponential is a long chain of steps, so it takes several at once to fill the pipes.
  int64_t done = 0;
  for (; done + 4 * kFloatLanes <= length; done += 4 * kFloatLanes)
    take.template operator()<4>(done, WholeVector());
  for_vectors(length - done,
              [&](int64_t i, auto part) HWY_ATTR { take.template operator()<1>(done + i, part); });
  return sum;
}

/// Short rows go through each stage together, and their lanes are folded at once.
template <bool kLogarithm>
HWY_FLATTEN void softmax_rows(const Panel& panel, const float* first_in, float* first_out) {
  constexpr int64_t kFloatsInCache = 2048;
  constexpr int64_t kRun = kRunLength / 4;
  const int64_t length = panel.length;
  const int64_t batch = std::clamp<int64_t>(kFloatsInCache / length, 1, kFloatLanes);
  for (int64_t top = 0; top < panel.width; top += batch) {
    const int64_t rows = std::min(batch, panel.width - top);
    const auto in = [&](int64_t row) { return first_in + (top + row) * panel.in.across; };
    const auto out = [&](int64_t row) { return first_out + (top + row) * panel.out.across; };
    Floats lanes[kFloatLanes];
    float peaks[kFloatLanes];
    float sums[kFloatLanes];
    for (int64_t r = 0; r < kFloatLanes; ++r)
      lanes[r] = r < rows ? largest_in_lanes(in(r), length) : splat(0);
    store_floats(fold_lanes(lanes, [](Floats a, Floats b) HWY_ATTR { return hn::Max(a, b); }), peaks);
    double totals[kFloatLanes] = {};
    int64_t ones[kFloatLanes] = {};
    for (int64_t first = 0; first < length; first += kRun) {
      if (first > 0 && first % (kRun << 8) == 0) poll_cancellation();
      for (int64_t r = 0; r < rows; ++r) {
        const int64_t later = length <= kRunLength && top + r + batch < panel.width ? r + batch : r;
        lanes[r] = sum_exponentials<kLogarithm>(
            {in(r) + first, out(r) + first, in(later) + first, out(later) + first},
            std::min(kRun, length - first), peaks[r], ones[r]);
      }
      store_floats(sums_of_lanes(lanes), sums);
      for (int64_t r = 0; r < rows; ++r) totals[r] += sums[r];
    }
    for (int64_t r = 0; r < rows; ++r)
      sums[r] = static_cast<float>(kLogarithm ? totals[r] + static_cast<double>(ones[r] - 1) : totals[r]);
    store_floats(kLogarithm ? log_one_plus(load_floats(sums)) : splat(1) / load_floats(sums), sums);
    for (int64_t r = 0; r < rows; ++r) {
      const Floats total = splat(sums[r]);
      const Floats peak = splat(peaks[r]);
      transform_floats(kLogarithm ? in(r) : out(r), out(r), length,
                       [=](Floats v) HWY_ATTR { return kLogarithm ? (v - peak) - total : v * total; });
    }
  }
}

constexpr int64_t kStrip = 128;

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
  constexpr int64_t kShortRow = 44;
  if (const auto turned = TurnedFibres::of(in, out.strides, 1U << axis, false, kShortRow)) {
    return turned->run(in.data, std::array{TurnedFibres::Output{out.data, sizeof(float)}}, pool,
                       [&](const Panel& panel, const void* x, auto results) {
                         UNBENT_DISPATCH(softmax_panel)(panel, static_cast<const float*>(x), logarithm,
                                                        static_cast<float*>(results[0]));
                       });
  }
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
