#include "kernels/cpu/product/formats/int16_rounding.h"

#include <algorithm>
#include <cmath>

#include "base/memory.h"
#include "base/shape.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/product/resolution.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/product/formats/int16_rounding.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/product/tiles/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// By Cauchy-Schwarz, a row and a column within these L2 norms cannot overflow an int32 sum.
constexpr float kRowNorm = 32767;
constexpr float kColumnNorm = 65535;
constexpr float kLargestElement = 32767;
/// Rounding moves an element of this size by 1/256 at most.
constexpr float kWellResolved = 128;
/// Sums of squares outside these have lost precision, or would give a scale that has.
constexpr float kLeastSquares = 1e-24F;
constexpr float kMostSquares = 1e24F;
constexpr int64_t kHalfGroup = kPanelWidth / 2;

/// What is left of a norm after the errors of summing its squares and of rounding each element.
float headroom(float norm, int64_t depth) {
  return norm * (1 - 0x1p-11F) - std::sqrt(static_cast<float>(depth)) / 2;
}

/// Adding 1.5 * 2^23 leaves the nearest integer in a float's low bits.
HWY_INLINE Floats round_pair(Floats low, Floats high, Floats scale) {
  const auto bits = [&](Floats x)
                        HWY_ATTR { return hn::BitCast(IntTag(), hn::MulAdd(x, scale, splat(0x1.8p23F))); };
  return hn::BitCast(FloatTag(),
                     hn::Or(hn::And(bits(low), hn::Set(IntTag(), 0xFFFF)), hn::ShiftLeft<16>(bits(high))));
}

HWY_INLINE void count_if(hn::Mask<FloatTag> holds, Ints& counts) {
  counts -= hn::BitCast(IntTag(), hn::VecFromMask(FloatTag(), holds));
}

HWY_INLINE int32_t total(Ints counts) { return hn::GetLane(hn::SumOfLanes(IntTag(), counts)); }

/// Calls visit(first depth, balanced vectors) for each group of the padded row.
template <class Visit>
HWY_INLINE void for_each_group(const float* row, int64_t depth, const float* balance, Visit visit) {
  Floats group[kPanelVectors];
  int64_t k = 0;
  for (; k + kPanelWidth <= depth; k += kPanelWidth) {
    UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
      group[v] = load_floats(row + k + v * kFloatLanes) * load_floats(balance + k + v * kFloatLanes);
    }
    visit(k, group);
  }
  if (k == depth) return;
  UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
    const int64_t at = std::min(k + v * kFloatLanes, depth);
    group[v] =
        load_first(row + at, std::min(depth - at, kFloatLanes)) * load_floats(balance + k + v * kFloatLanes);
  }
  visit(k, group);
}

struct RowSize {
  float squares;
  int32_t nonzero;
};

HWY_INLINE RowSize measure_row(const float* row, int64_t depth, const float* balance) {
  Floats squares[kPanelVectors];
  UNBENT_UNROLLED for (Floats& each : squares) each = splat(0);
  Ints zeros = hn::Zero(IntTag());
  for_each_group(row, depth, balance, [&](int64_t /*k*/, const auto& group) HWY_ATTR {
    UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) {
      squares[v] = hn::MulAdd(group[v], group[v], squares[v]);
      count_if(hn::Eq(group[v], splat(0)), zeros);
    }
  });
  UNBENT_UNROLLED for (int v = 1; v < kPanelVectors; ++v) squares[0] += squares[v];
  return {sum_of_lanes(squares[0]), static_cast<int32_t>(round_up(depth, kPanelWidth)) - total(zeros)};
}

/// Returns the number of well resolved elements.
HWY_INLINE int32_t round_row(const float* row, int64_t depth, const float* balance, float step,
                             float* pairs) {
  constexpr int kHalf = kPanelVectors / 2;
  const Floats scale = splat(1 / step);
  const Floats threshold = splat(faintest_resolved(kRowNorm * step));
  Ints resolved = hn::Zero(IntTag());
  for_each_group(row, depth, balance, [&](int64_t k, const auto& group) HWY_ATTR {
    UNBENT_UNROLLED for (int v = 0; v < kHalf; ++v)
        store_floats(round_pair(group[v], group[v + kHalf], scale), pairs + k / 2 + v * kFloatLanes);
    UNBENT_UNROLLED for (const Floats value : group) count_if(hn::Ge(hn::Abs(value), threshold), resolved);
  });
  return total(resolved);
}

/// Rounds the columns in one vector's lanes of a panel that is balanced and padded.
bool round_columns(const float* panel, int64_t depth, float* pairs, float* scales) {
  Floats squares = splat(0);
  Floats largest = splat(0);
  Ints nonzero = hn::Zero(IntTag());
  for (int64_t k = 0; k < depth; ++k) {
    const Floats size = hn::Abs(load_floats(panel + k * kPanelWidth));
    squares = hn::MulAdd(size, size, squares);
    largest = hn::Max(largest, size);
    count_if(hn::Gt(size, splat(0)), nonzero);
  }
  const Floats least = splat(kLeastSquares);
  const Floats step = hn::Max(hn::Sqrt(hn::Max(squares, least)) / splat(headroom(kColumnNorm, depth)),
                              largest / splat(kLargestElement));
  store_floats(step, scales);

  const Floats scale = splat(1) / step;
  Ints resolved = hn::Zero(IntTag());
  for (int64_t pair = 0; pair < depth / 2; ++pair) {
    const float* first = panel + (pair + pair / kHalfGroup * kHalfGroup) * kPanelWidth;
    const Floats both[] = {load_floats(first), load_floats(first + kHalfGroup * kPanelWidth)};
    store_floats(round_pair(both[0], both[1], scale), pairs + pair * kPanelWidth);
    for (const Floats value : both) count_if(hn::Ge(hn::Abs(value), step * splat(kWellResolved)), resolved);
  }
  return hn::AllTrue(FloatTag(), hn::Le(squares, splat(kMostSquares))) &&
         hn::AllFalse(IntTag(), hn::Lt(hn::ShiftLeft<2>(resolved), nonzero));
}

}  // namespace

bool round_panel(const float* panel, int64_t depth, const float* balance, float* pairs, float* scales) {
  const int64_t padded = round_up(depth, kPanelWidth);
  const Scratch scratch(padded * kPanelWidth * sizeof(float));
  auto* balanced = scratch.as<float>();
  for (int64_t at = 0; at < padded * kPanelWidth; at += kFloatLanes) {
    const float norm = balance[at / kPanelWidth];
    store_floats(norm == 0 ? splat(0) : load_floats(panel + at) / splat(norm), balanced + at);
  }
  bool met = true;
  for (int64_t lane = 0; lane < kPanelWidth; lane += kFloatLanes)
    met &= round_columns(balanced + lane, padded, pairs + lane, scales + lane);
  return met;
}

int64_t round_rows(Rows a, int64_t rows, int64_t depth, const float* balance, OutputRows pairs,
                   int64_t* missed) {
  // A few rows are measured before any is rounded, which hides the latency of their square roots.
  constexpr int64_t kBatch = 4;
  const float per_norm = 1 / headroom(kRowNorm, depth);
  const OutputRows scales = pairs.from(0, round_up(depth, kPanelWidth) / 2);
  int64_t count = 0;
  for (int64_t first = 0; first < rows; first += kBatch) {
    const int64_t end = std::min(first + kBatch, rows);
    RowSize sizes[kBatch];
    for (int64_t row = first; row < end; ++row) {
      sizes[row - first] = measure_row(a.row(row), depth, balance);
      *scales.row(row) = std::sqrt(std::max(sizes[row - first].squares, kLeastSquares)) * per_norm;
    }
    for (int64_t row = first; row < end; ++row) {
      const RowSize size = sizes[row - first];
      const int32_t resolved = round_row(a.row(row), depth, balance, *scales.row(row), pairs.row(row));
      if (!(size.squares <= kMostSquares) || 4 * resolved < size.nonzero) missed[count++] = row;
    }
  }
  return count;
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

bool round_panel(const float* panel, int64_t depth, const float* balance, float* pairs, float* scales) {
  return UNBENT_DISPATCH(round_panel)(panel, depth, balance, pairs, scales);
}

int64_t round_rows(Rows a, int64_t rows, int64_t depth, const float* balance, OutputRows pairs,
                   int64_t* missed) {
  return UNBENT_DISPATCH(round_rows)(a, rows, depth, balance, pairs, missed);
}

}  // namespace unbent::kernels
#endif
