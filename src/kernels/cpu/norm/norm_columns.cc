#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/norm/norm_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm/norm_columns.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// For each column: a centre, which is the mean of four of its elements or 0 unless `centred`, and the sums
/// of the deviations from that and of their squares. They are written `gap` floats apart, in whole vectors.
void measure_columns(const float* x, int64_t rows, int64_t stride, int64_t width, bool centred,
                     float* moments, int64_t gap) {
  float* sums = moments + gap;
  float* squares = moments + 2 * gap;
  for_vectors(width, [=](int64_t c, auto part) HWY_ATTR {
    // Around one element that is an outlier, the variance would cancel.
    const auto quarter = [=](int64_t i)
                             HWY_ATTR { return part.load(x + i * rows / 4 * stride + c) * splat(0.25F); };
    store_floats(centred ? (quarter(0) + quarter(1)) + (quarter(2) + quarter(3)) : splat(0), moments + c);
    store_floats(splat(0), sums + c);
    store_floats(splat(0), squares + c);
  });
  const auto add_rows = [=]<int kRows>(const float* top) HWY_ATTR {
    for_vectors(width, [=](int64_t c, auto part) HWY_ATTR {
      const Floats centre = load_floats(moments + c);
      Floats sum = load_floats(sums + c);
      Floats square = load_floats(squares + c);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        const Floats deviation = hn::Sub(part.load(top + r * stride + c), centre);
        sum = hn::Add(sum, deviation);
        square = hn::MulAdd(deviation, deviation, square);
      }
      store_floats(sum, sums + c);
      store_floats(square, squares + c);
    });
  };
  int64_t r = 0;
  for (; r + 4 <= rows; r += 4) add_rows.template operator()<4>(x + r * stride);
  for (; r < rows; ++r) add_rows.template operator()<1>(x + r * stride);
}

/// `statistics` holds the centres, factors and offsets of the columns, `gap` floats apart.
void write_columns(const NormColumns& layout, const NormData& first, int64_t rows, int64_t width,
                   const float* statistics, int64_t gap) {
  const bool scale_varies = layout.columns.strides[kScale] != 0;
  const bool bias_varies = layout.columns.strides[kBias] != 0;
  // Two rows share each load of the statistics; an odd last row is its own partner.
  for (int64_t r = 0; r < rows; r += 2) {
    const NormData upper = first.moved(layout.rows.strides, r);
    const NormData lower = first.moved(layout.rows.strides, std::min(r + 1, rows - 1));
    for_vectors(width, [=](int64_t c, auto part) HWY_ATTR {
      const Floats centre = part.load(statistics + c);
      const Floats factor = part.load(statistics + gap + c);
      const Floats offset = part.load(statistics + 2 * gap + c);
      const auto result = [=](const NormData& row) HWY_ATTR {
        return hn::MulAdd(hn::MulAdd(hn::Sub(part.load(row.x + c), centre), factor, offset),
                          scale_varies ? part.load(row.scale + c) : splat(*row.scale),
                          bias_varies ? part.load(row.bias + c) : splat(*row.bias));
      };
      const Floats second = result(lower);
      part.store(result(upper), upper.out + c);
      part.store(second, lower.out + c);
    });
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

/// Cuts each plane into bands of rows and strips of columns. The moments of a tile are taken while it is
/// in cache, then those of the bands are merged in double.
class ColumnNorm {
 public:
  ColumnNorm(const NormOptions& options, const NormColumns& layout, const NormData& data)
      : options_(options),
        layout_(layout),
        data_(data),
        width_(layout.columns.size),
        gap_(round_up(width_, 16)),
        bands_(ceil_div(layout.rows.size, kBand)),
        strips_(ceil_div(width_, kStrip)),
        memory_(layout.planes.count() * (bands_ + 1) * 3 * gap_ * sizeof(float)) {}

  void run(ThreadPool& pool) const {
    const bool centred = options_.kind == NormOptions::Kind::Layer;
    for_tiles(pool, [&](const Tile& tile) {
      UNBENT_DISPATCH(measure_columns)(tile.data.x, tile.rows, layout_.rows.strides[kInput], tile.width,
                                       centred, moments(tile.plane, tile.band) + tile.column, gap_);
    });
    const int64_t groups = width_ / layout_.group;
    pool.for_ranges(layout_.planes.count() * groups, grain_for((bands_ + 4) * layout_.group * 64),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) merge(i / groups, i % groups * layout_.group);
                    });
    for_tiles(pool, [&](const Tile& tile) {
      UNBENT_DISPATCH(write_columns)(layout_, tile.data, tile.rows, tile.width,
                                     statistics(tile.plane) + tile.column, gap_);
    });
  }

 private:
  static constexpr int64_t kBand = 64;
  static constexpr int64_t kStrip = 512;

  struct Tile {
    NormData data;
    int64_t plane;
    int64_t band;
    int64_t column;
    int64_t rows;
    int64_t width;
  };

  float* moments(int64_t plane, int64_t band) const {
    return memory_.as<float>() + (plane * (bands_ + 1) + band) * 3 * gap_;
  }
  float* statistics(int64_t plane) const { return moments(plane, bands_); }
  int64_t rows_in(int64_t band) const { return std::min(kBand, layout_.rows.size - band * kBand); }

  void for_tiles(ThreadPool& pool, FunctionRef<void(const Tile&)> visit) const {
    const int64_t grain = grain_for(rows_in(0) * std::min(kStrip, width_) * 8);
    pool.for_ranges(layout_.planes.count() * bands_ * strips_, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t plane = i / strips_ / bands_;
        const int64_t band = i / strips_ % bands_;
        const int64_t column = i % strips_ * kStrip;
        const NormData corner = data_.moved(layout_.planes.at(plane))
                                    .moved(layout_.rows.strides, band * kBand)
                                    .moved(layout_.columns.strides, column);
        visit({corner, plane, band, column, rows_in(band), std::min(kStrip, width_ - column)});
      }
    });
  }

  /// Finds the statistics of the group that starts at column `first`.
  void merge(int64_t plane, int64_t first) const {
    const int64_t count = layout_.rows.size * layout_.group;
    const double origin = moments(plane, 0)[first];
    double sum = 0;
    double squares = 0;
    for (int64_t band = 0; band < bands_; ++band) {
      const auto rows = static_cast<double>(rows_in(band));
      const float* moment = moments(plane, band) + first;
      for (int64_t c = 0; c < layout_.group; ++c) {
        const double shift = moment[c] - origin;
        const double own_sum = moment[gap_ + c];
        sum += own_sum + rows * shift;
        squares += moment[2 * gap_ + c] + (shift == 0 ? 0 : shift * (2 * own_sum + rows * shift));
      }
    }
    const bool centred = options_.kind == NormOptions::Kind::Layer;
    const double drift = centred ? sum / static_cast<double>(count) : 0;
    if (centred) squares = std::max(squares - sum * drift, 0.0);
    const auto centre = static_cast<float>(origin + drift);
    const float factor = norm_factor(options_, static_cast<float>(squares), count);
    float* to = statistics(plane) + first;
    std::fill_n(to, layout_.group, centre);
    std::fill_n(to + gap_, layout_.group, factor);
    std::fill_n(to + 2 * gap_, layout_.group, static_cast<float>(centre - (origin + drift)) * factor);
  }

  const NormOptions& options_;
  const NormColumns& layout_;
  NormData data_;
  int64_t width_;
  int64_t gap_;
  int64_t bands_;
  int64_t strips_;
  Scratch memory_;
};

}  // namespace

void normalise_columns(const NormOptions& options, const NormColumns& layout, const NormData& data,
                       ThreadPool& pool) {
  ColumnNorm(options, layout, data).run(pool);
}

}  // namespace unbent::kernels
#endif
