// Winograd's transforms. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_CONV_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_CONV_WINOGRAD_INL_H
#undef UNBENT_CONV_WINOGRAD_INL_H
#else
#define UNBENT_CONV_WINOGRAD_INL_H
#endif

#include <utility>

#include "kernels/cpu/product/tiles/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// The transforms along one axis.
template <int kSide>
struct Transforms;

/// Of an axis that is not transformed.
template <>
struct Transforms<1> {
  static HWY_INLINE void input(const Floats (&d)[1], Floats (&v)[1]) { v[0] = d[0]; }
  static HWY_INLINE void output(const Floats (&m)[1], Floats (&y)[1]) { y[0] = m[0]; }
};

/// Interpolates at 0, 1, -1 and infinity.
template <>
struct Transforms<2> {
  static HWY_INLINE void weights(const Floats (&g)[3], Floats (&u)[4]) {
    u[0] = g[0];
    u[1] = (g[0] + g[2] + g[1]) * splat(0.5F);
    u[2] = (g[0] + g[2] - g[1]) * splat(0.5F);
    u[3] = g[2];
  }

  static HWY_INLINE void input(const Floats (&d)[4], Floats (&v)[4]) {
    v[0] = d[0] - d[2];
    v[1] = d[1] + d[2];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }

  static HWY_INLINE void output(const Floats (&m)[4], Floats (&y)[2]) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  }
};

/// Interpolates at 0, a, -a, b, -b and infinity. Points whose product is near 1 round less than 1 and 2.
template <>
struct Transforms<4> {
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kAA = kA * kA;
  static constexpr float kBB = kB * kB;

  static HWY_INLINE Floats plus(Floats sum, float factor, Floats x) {
    return hn::MulAdd(splat(factor), x, sum);
  }
  static HWY_INLINE Floats minus(Floats sum, float factor, Floats x) {
    return hn::NegMulAdd(splat(factor), x, sum);
  }

  static HWY_INLINE void weights(const Floats (&g)[3], Floats (&u)[6]) {
    const Floats a_scale = splat(1 / (2 * kAA * (kAA - kBB)));
    const Floats b_scale = splat(1 / (2 * kBB * (kBB - kAA)));
    u[0] = g[0] * splat(1 / (kAA * kBB));
    u[1] = plus(plus(g[0], kAA, g[2]), kA, g[1]) * a_scale;
    u[2] = minus(plus(g[0], kAA, g[2]), kA, g[1]) * a_scale;
    u[3] = plus(plus(g[0], kBB, g[2]), kB, g[1]) * b_scale;
    u[4] = minus(plus(g[0], kBB, g[2]), kB, g[1]) * b_scale;
    u[5] = g[2];
  }

  static HWY_INLINE void input(const Floats (&d)[6], Floats (&v)[6]) {
    v[0] = plus(minus(d[4], kAA + kBB, d[2]), kAA * kBB, d[0]);
    v[1] = plus(minus(d[4], kBB, d[2]), kA, minus(d[3], kBB, d[1]));
    v[2] = minus(minus(d[4], kBB, d[2]), kA, minus(d[3], kBB, d[1]));
    v[3] = plus(minus(d[4], kAA, d[2]), kB, minus(d[3], kAA, d[1]));
    v[4] = minus(minus(d[4], kAA, d[2]), kB, minus(d[3], kAA, d[1]));
    v[5] = plus(minus(d[5], kAA + kBB, d[3]), kAA * kBB, d[1]);
  }

  static HWY_INLINE void output(const Floats (&m)[6], Floats (&y)[4]) {
    y[0] = m[0] + (m[1] + m[2]) + (m[3] + m[4]);
    y[1] = plus((m[1] - m[2]) * splat(kA), kB, m[3] - m[4]);
    y[2] = plus((m[1] + m[2]) * splat(kAA), kBB, m[3] + m[4]);
    y[3] = plus(plus(m[5], kAA * kA, m[1] - m[2]), kBB * kB, m[3] - m[4]);
  }
};

template <int kFrom, int kTo>
constexpr std::pair<int, int> sizes_of(void (* /*transform*/)(const Floats (&)[kFrom], Floats (&)[kTo])) {
  return {kFrom, kTo};
}

/// Applies a transform along each axis of a square, whose cells are numbered row by row.
template <auto down, auto across, class Load, class Store>
HWY_INLINE void transform_square(Load load, Store store) {
  constexpr std::pair kRows = sizes_of(down);
  constexpr std::pair kColumns = sizes_of(across);
  Floats halfway[kRows.first][kColumns.second];
  for (int row = 0; row < kRows.first; ++row) {
    Floats from[kColumns.first];
    UNBENT_UNROLLED for (int i = 0; i < kColumns.first; ++i) from[i] = load(row * kColumns.first + i);
    across(from, halfway[row]);
  }
  for (int column = 0; column < kColumns.second; ++column) {
    Floats from[kRows.first];
    Floats to[kRows.second];
    UNBENT_UNROLLED for (int row = 0; row < kRows.first; ++row) from[row] = halfway[row][column];
    down(from, to);
    UNBENT_UNROLLED for (int row = 0; row < kRows.second; ++row)
        store(row * kColumns.second + column, to[row]);
  }
}

/// The products of all cells of F(4x4, 3x3) with one panel of plain weights, which it transforms as it goes.
/// `inputs` has a row of [squares, channels] for each cell, and `products` a row of [cells, kPanelWidth] for
/// each square.
void multiply_fresh(Rows inputs, int64_t squares, int64_t channels, const float* panel, OutputRows products);

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
