#include "base/cancellation.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/norm/norm_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm/norm_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/reduce/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// norm(x) = (x - centre) * factor + offset, where the offset takes away the rest of the mean.
struct Statistics {
  float centre;
  float factor;
  float offset;
};

struct Moments {
  float sum;
  float squares;
};

/// The sums of term(x[i]) and of its square.
template <class TermOf>
HWY_INLINE Moments moments_of_run(const float* x, int64_t count, TermOf term) {
  Floats sum = splat(0);
  Floats even = splat(0);
  Floats odd = splat(0);
  int64_t i = 0;
  for (; i + 4 * kFloatLanes <= count; i += 4 * kFloatLanes) {
    const Floats a = term(load_floats(x + i));
    const Floats b = term(load_floats(x + i + kFloatLanes));
    const Floats c = term(load_floats(x + i + 2 * kFloatLanes));
    const Floats d = term(load_floats(x + i + 3 * kFloatLanes));
    sum = hn::Add(sum, hn::Add(hn::Add(a, b), hn::Add(c, d)));
    even = hn::MulAdd(b, b, hn::MulAdd(a, a, even));
    odd = hn::MulAdd(d, d, hn::MulAdd(c, c, odd));
  }
  for_vectors(count - i, [&](int64_t j, auto part) HWY_ATTR {
    const Floats a = part.padded(term(part.load(x + i + j)), 0);
    sum = hn::Add(sum, a);
    even = hn::MulAdd(a, a, even);
  });
  return {sum_of_lanes(sum), sum_of_lanes(hn::Add(even, odd))};
}

/// The moments of x - centre, for a row of any length.
HWY_NOINLINE Moments moments_around(const float* x, int64_t length, float centre) {
  double sum = 0;
  double squares = 0;
  WorkMeter meter;
  for (int64_t i = 0; i < length; i += kRunLength) {
    meter.add(kRunLength / kFloatLanes);
    const Moments run = moments_of_run(x + i, std::min(kRunLength, length - i),
                                       [=](Floats v) HWY_ATTR { return hn::Sub(v, splat(centre)); });
    sum += run.sum;
    squares += run.squares;
  }
  return {static_cast<float>(sum), static_cast<float>(squares)};
}

/// `moments` are around zero, which serves while the mean is small beside the spread; if it is not,
/// the variance would cancel, so they are taken again around the mean.
HWY_INLINE Statistics statistics_of(const NormOptions& options, const float* x, int64_t length,
                                    Moments moments) {
  if (options.kind != NormOptions::Kind::Layer) return {0, norm_factor(options, moments.squares, length), 0};
  const auto count = static_cast<float>(length);
  const float mean = moments.sum / count;
  const bool is_accurate = 2 * moments.sum * mean <= moments.squares && moments.squares < kInfinity;
  if (is_accurate) return {mean, norm_factor(options, moments.squares - moments.sum * mean, length), 0};
  moments = moments_around(x, length, mean);
  const float drift = moments.sum / count;
  const float factor = norm_factor(options, std::max(moments.squares - moments.sum * drift, 0.0F), length);
  return {mean, factor, -drift * factor};
}

template <bool kScaleVaries, bool kBiasVaries>
HWY_INLINE void write_run(const NormData& data, int64_t count, const Statistics& statistics) {
  const Floats centre = splat(statistics.centre);
  const Floats factor = splat(statistics.factor);
  const Floats offset = splat(statistics.offset);
  const Floats first_scale = splat(*data.scale);
  const Floats first_bias = splat(*data.bias);
  for_vectors(count, [=](int64_t i, auto part) HWY_ATTR {
    const Floats normal = hn::MulAdd(hn::Sub(part.load(data.x + i), centre), factor, offset);
    part.store(hn::MulAdd(normal, kScaleVaries ? part.load(data.scale + i) : first_scale,
                          kBiasVaries ? part.load(data.bias + i) : first_bias),
               data.out + i);
  });
}

/// Short rows go a few at a time through each stage, so that their long chains of latency overlap.
template <bool kScaleVaries, bool kBiasVaries>
void normalise_range(const NormOptions& options, const NormRows& layout, const NormData& first,
                     const NormNest::Offsets& step, int64_t count) {
  constexpr int64_t kMostRows = 8;
  constexpr int64_t kLongestWrite = 1 << 20;
  WorkMeter meter;
  const int64_t runs = layout.runs.count();
  const int64_t length = runs * layout.run.size;
  const int64_t batch = length <= 512 ? kMostRows : 1;
  for (int64_t top = 0; top < count; top += batch) {
    const int64_t rows = std::min(batch, count - top);
    const auto x = [&](int64_t row) { return first.x + (top + row) * step[kInput]; };
    Moments moments[kMostRows];
    for (int64_t r = 0; r < rows; ++r) {
      moments[r] = length > kRunLength ? moments_around(x(r), length, 0)
                                       : moments_of_run(x(r), length, [](Floats v) HWY_ATTR { return v; });
    }
    Statistics statistics[kMostRows];
    for (int64_t r = 0; r < rows; ++r) statistics[r] = statistics_of(options, x(r), length, moments[r]);
    for (int64_t r = 0; r < rows; ++r) {
      const NormData row = first.moved(step, top + r);
      if (runs == 1 && length <= kLongestWrite) {
        write_run<kScaleVaries, kBiasVaries>(row, length, statistics[r]);
        continue;
      }
      for (int64_t run = 0; run < runs; ++run) {
        for (int64_t i = 0; i < layout.run.size; i += kLongestWrite) {
          const int64_t piece = std::min(kLongestWrite, layout.run.size - i);
          meter.add(piece / kFloatLanes);
          write_run<kScaleVaries, kBiasVaries>(row.moved(layout.runs.at(run)).moved(layout.run.strides, i),
                                               piece, statistics[r]);
        }
      }
    }
  }
}

}  // namespace

auto pick_row_loop(bool scale_varies, bool bias_varies) {
  if (scale_varies) return bias_varies ? &normalise_range<true, true> : &normalise_range<true, false>;
  return bias_varies ? &normalise_range<false, true> : &normalise_range<false, false>;
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void normalise_rows(const NormOptions& options, NormRows& layout, const NormData& data, ThreadPool& pool) {
  const int64_t count = layout.rows.count();
  const auto inner = layout.rows.pop();
  const auto loop =
      UNBENT_DISPATCH(pick_row_loop)(layout.run.strides[kScale] != 0, layout.run.strides[kBias] != 0);
  const int64_t grain = grain_for(layout.runs.count() * layout.run.size * 12);
  pool.for_ranges(count, grain, [&](int64_t begin, int64_t end) {
    layout.rows.visit_runs(begin, end, inner.size, [&](const auto& offsets, int64_t first, int64_t rows) {
      loop(options, layout, data.moved(offsets).moved(inner.strides, first), inner.strides, rows);
    });
  });
}

}  // namespace unbent::kernels
#endif
