// Turns rows of memory into lanes of vectors, and back. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_LANES_INL_H
#undef UNBENT_LANES_INL_H
#else
#define UNBENT_LANES_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/product/matrix.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// Where the row of each lane starts. Lanes past the last row repeat it, so that no tail needs a mask.
struct LaneRows {
  HWY_INLINE LaneRows(int64_t rows, int64_t stride) {
    HWY_UNROLL(16)
    for (int64_t lane = 0; lane < kFloatLanes; ++lane) offsets[lane] = std::min(lane, rows - 1) * stride;
  }

  int64_t offsets[kFloatLanes];
};

#if HWY_TARGET != HWY_SCALAR

/// Four floats from every fourth row, one row to a 128-bit block.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const float* base, const int64_t* offsets) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, base + *offsets);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_blocks(half, base, offsets + hn::MaxLanes(half)),
                       load_blocks(half, base, offsets));
  }
}

template <class Tag>
HWY_INLINE void store_blocks(hn::Vec<Tag> v, Tag tag, float* base, const int64_t* offsets) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    hn::StoreU(v, tag, base + *offsets);
  } else {
    const hn::Half<Tag> half;
    store_blocks(hn::LowerHalf(half, v), half, base, offsets);
    store_blocks(hn::UpperHalf(half, v), half, base, offsets + hn::MaxLanes(half));
  }
}

/// Transposes the 4 x 4 matrix in each 128-bit block.
HWY_INLINE void transpose_blocks(Floats (&v)[4]) {
  const FloatTag tag;
  const Floats low02 = hn::InterleaveLower(tag, v[0], v[2]);
  const Floats low13 = hn::InterleaveLower(tag, v[1], v[3]);
  const Floats high02 = hn::InterleaveUpper(tag, v[0], v[2]);
  const Floats high13 = hn::InterleaveUpper(tag, v[1], v[3]);
  v[0] = hn::InterleaveLower(tag, low02, low13);
  v[1] = hn::InterleaveUpper(tag, low02, low13);
  v[2] = hn::InterleaveLower(tag, high02, high13);
  v[3] = hn::InterleaveUpper(tag, high02, high13);
}

#endif

/// Calls visit(column, vector) in order for each column of the first kFloatLanes rows of `matrix`.
template <class Visit>
HWY_INLINE void load_columns(StridedMatrix matrix, int64_t rows, int64_t columns, Visit visit) {
  if (matrix.row_stride == 0 || rows == 1) {
    for (int64_t column = 0; column < columns; ++column) visit(column, splat(*matrix.at(0, column)));
    return;
  }
  if (matrix.row_stride == 1 && rows >= kFloatLanes) {
    HWY_UNROLL(4)
    for (int64_t column = 0; column < columns; ++column) visit(column, load_floats(matrix.at(0, column)));
    return;
  }
  const LaneRows lanes(rows, matrix.row_stride);
  int64_t column = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; matrix.column_stride == 1 && column + 4 <= columns; column += 4) {
    Floats v[4];
    HWY_UNROLL(16)
    for (int i = 0; i < 4; ++i) v[i] = load_blocks(FloatTag(), matrix.data + column, lanes.offsets + i);
    transpose_blocks(v);
    HWY_UNROLL(16)
    for (int i = 0; i < 4; ++i) visit(column + i, v[i]);
  }
#endif
  for (; column < columns; ++column) {
    const float* top = matrix.at(0, column);
    float gathered[kFloatLanes];
    HWY_UNROLL(16)
    for (int64_t lane = 0; lane < kFloatLanes; ++lane) gathered[lane] = top[lanes.offsets[lane]];
    visit(column, load_floats(gathered));
  }
}

/// Writes produce(column) down each column. Lanes past the last row must repeat it.
template <class Produce>
HWY_INLINE void store_columns(float* out, int64_t stride, int64_t rows, int64_t columns, Produce produce) {
  const LaneRows lanes(rows, stride);
  int64_t column = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; column + 4 <= columns; column += 4) {
    Floats v[4] = {produce(column), produce(column + 1), produce(column + 2), produce(column + 3)};
    transpose_blocks(v);
    HWY_UNROLL(16)
    for (int i = 0; i < 4; ++i) store_blocks(v[i], FloatTag(), out + column, lanes.offsets + i);
  }
#endif
  for (; column < columns; ++column) {
    float values[kFloatLanes];
    store_floats(produce(column), values);
    for (int64_t lane = 0; lane < kFloatLanes; ++lane) out[lanes.offsets[lane] + column] = values[lane];
  }
}

/// Lane i is the lanes of v[i], joined two at a time. Overwrites `v`.
template <class Join>
HWY_INLINE Floats fold_lanes(Floats (&v)[kFloatLanes], [[maybe_unused]] Join join) {
#if HWY_TARGET != HWY_SCALAR
  const FloatTag tag;
  HWY_UNROLL(16)
  for (int64_t i = 0; i < kFloatLanes / 4; ++i) {
    const auto fold = [&](Floats a, Floats b) HWY_ATTR {
      return join(hn::InterleaveLower(tag, a, b), hn::InterleaveUpper(tag, a, b));
    };
    v[i] = fold(fold(v[4 * i], v[4 * i + 2]), fold(v[4 * i + 1], v[4 * i + 3]));
  }
  // Each block of v[i] now holds partial results of four vectors.
#if HWY_TARGET == HWY_AVX2
  return join(hn::ConcatUpperLower(tag, v[1], v[0]), hn::ConcatLowerUpper(tag, v[1], v[0]));
#elif HWY_TARGET < HWY_AVX2
  const auto halves = [&](Floats a, Floats b) HWY_ATTR {
    return join(hn::ConcatUpperLower(tag, b, a), hn::ConcatLowerUpper(tag, b, a));
  };
  const Floats even = halves(v[0], v[2]);
  const Floats odd = halves(v[1], v[3]);
  return join(hn::OddEvenBlocks(odd, even), hn::SwapAdjacentBlocks(hn::OddEvenBlocks(even, odd)));
#endif
#endif
  return v[0];
}

HWY_INLINE Floats sums_of_lanes(Floats (&v)[kFloatLanes]) {
  return fold_lanes(v, [](Floats a, Floats b) HWY_ATTR { return hn::Add(a, b); });
}

/// Lane i is the sum over the columns of row i, folded by accumulate(elements, column, sum).
/// The rows are contiguous; the last vector of each is padded with zeros.
template <class Accumulate>
HWY_INLINE Floats reduce_rows(StridedMatrix matrix, int64_t rows, int64_t columns, Accumulate accumulate) {
  const LaneRows lanes(rows, matrix.row_stride);
  Floats sums[kFloatLanes];
  HWY_UNROLL(16)
  for (Floats& sum : sums) sum = splat(0);
  int64_t column = 0;
  for (; column + kFloatLanes <= columns; column += kFloatLanes) {
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kFloatLanes; ++i) {
      sums[i] = accumulate(load_floats(matrix.data + lanes.offsets[i] + column), column, sums[i]);
    }
  }
  if (column < columns) {
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kFloatLanes; ++i) {
      const Floats tail = load_first(matrix.data + lanes.offsets[i] + column, columns - column);
      sums[i] = accumulate(tail, column, sums[i]);
    }
  }
  return sums_of_lanes(sums);
}

HWY_INLINE float max_of_lanes(Floats v) { return hn::GetLane(hn::MaxOfLanes(FloatTag(), v)); }

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
