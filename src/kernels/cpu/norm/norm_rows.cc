#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/norm/norm_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm/norm_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/reduce/fold-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// norm(x) = (x - centre) * factor + offset, where the offset corrects the rounding of the centre.
struct Statistics {
  float centre;
  float factor;
  float offset;
};

/// The sums of x - centre and of its square.
HWY_INLINE void add_deviations(const float* x, int64_t count, float centre, double& sum, double& squares) {
  Floats sums = splat(0);
  Floats even = splat(0);
  Floats odd = splat(0);
  int64_t i = 0;
  for (; i + 2 * kFloatLanes <= count; i += 2 * kFloatLanes) {
    const Floats a = hn::Sub(load_floats(x + i), splat(centre));
    const Floats b = hn::Sub(load_floats(x + i + kFloatLanes), splat(centre));
    sums = hn::Add(sums, hn::Add(a, b));
    even = hn::MulAdd(a, a, even);
    odd = hn::MulAdd(b, b, odd);
  }
  for_vectors(count - i, [&](int64_t j, auto part) HWY_ATTR {
    const Floats a = part.padded(hn::Sub(part.load(x + i + j), splat(centre)), 0);
    sums = hn::Add(sums, a);
    even = hn::MulAdd(a, a, even);
  });
  sum += sum_of_lanes(sums);
  squares += sum_of_lanes(hn::Add(even, odd));
}

HWY_INLINE Statistics centred_statistics(const NormOptions& options, const float* x, int64_t length,
                                         float centre) {
  double sum = 0;
  double squares = 0;
  for (int64_t i = 0; i < length; i += kRunLength) {
    add_deviations(x + i, std::min(kRunLength, length - i), centre, sum, squares);
  }
  const float drift = static_cast<float>(sum) / static_cast<float>(length);
  const float factor = norm_factor(options, static_cast<float>(std::max(squares - sum * drift, 0.0)), length);
  return {centre, factor, -drift * factor};
}

template <bool kScaleVaries, bool kBiasVaries>
void write_run(const NormData& data, int64_t count, const Statistics& statistics) {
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

}  // namespace

/// Short rows go a few at a time through each stage, so that their long chains of latency overlap.
void normalise_row_range(const NormOptions& options, const NormRows& layout, const NormData& first,
                         const NormNest::Offsets& step, int64_t count) {
  constexpr int64_t kMostRows = 8;
  const int64_t runs = layout.runs.count();
  const int64_t length = runs * layout.run.size;
  const int64_t batch = length <= 512 ? kMostRows : 1;
  const bool bias_varies = layout.run.strides[kBias] != 0;
  const auto write = layout.run.strides[kScale] != 0
                         ? (bias_varies ? &write_run<true, true> : &write_run<true, false>)
                         : (bias_varies ? &write_run<false, true> : &write_run<false, false>);
  for (int64_t top = 0; top < count; top += batch) {
    const int64_t rows = std::min(batch, count - top);
    const auto x = [&](int64_t row) { return first.x + (top + row) * step[kInput]; };
    Statistics statistics[kMostRows];
    if (options.kind == NormOptions::Kind::Layer) {
      for (int64_t r = 0; r < rows; ++r)
        statistics[r].centre = fold_row<Combine::Sum>(x(r), length) / static_cast<float>(length);
      for (int64_t r = 0; r < rows; ++r)
        statistics[r] = centred_statistics(options, x(r), length, statistics[r].centre);
    } else {
      for (int64_t r = 0; r < rows; ++r) {
        const float squares =
            fold_row<Combine::Sum>(x(r), length, [](Floats v) HWY_ATTR { return hn::Mul(v, v); });
        statistics[r] = {0, norm_factor(options, squares, length), 0};
      }
    }
    for (int64_t r = 0; r < rows; ++r) {
      const NormData row = first.moved(step, top + r);
      if (runs == 1) {
        write(row, length, statistics[r]);
      } else {
        layout.runs.visit(0, runs,
                          [&](const auto& run) { write(row.moved(run), layout.run.size, statistics[r]); });
      }
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void normalise_rows(const NormOptions& options, NormRows& layout, const NormData& data, ThreadPool& pool) {
  const int64_t count = layout.rows.count();
  const auto inner = layout.rows.pop();
  pool.for_ranges(
      count, grain_for(layout.runs.count() * layout.run.size * 12), [&](int64_t begin, int64_t end) {
        layout.rows.visit_runs(begin, end, inner.size, [&](const auto& offsets, int64_t first, int64_t rows) {
          UNBENT_DISPATCH(normalise_row_range)(
              options, layout, data.moved(offsets).moved(inner.strides, first), inner.strides, rows);
        });
      });
}

}  // namespace unbent::kernels
#endif
