#include "kernels/cpu/gemm/block.h"

#include <algorithm>

#include "base/cancellation.h"
#include "base/memory.h"
#include "base/shape.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/gemm/packed_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/block.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

/// Rows of a panel that one turn of a tile's loop takes.
constexpr int64_t kDepthStep = 4;
constexpr int64_t kStepBytes = kDepthStep * kPanelWidth * sizeof(float);
/// As many as have their sums finished together, while those are in the first cache.
constexpr int64_t kStripTiles = 16;
constexpr float kZeros[kPanelWidth] = {};

/// What a lane holds: a float, or two int16.
enum class Operands : uint8_t { Floats, FloatsInTwoSets, Pairs, PairsByVnni };

/// Tiles of one height, down one panel. All pointers start at its first element.
struct Strip {
  int64_t rows;
  Rows a;
  const float* panel;
  /// As wide as a panel.
  const float* bias;
  const float* row_scales;
  const float* column_scales;
  /// Where the tiles store, after the residual and the clamp if those are theirs to apply.
  OutputRows to;
  bool adds_residual;
  bool clamps;
  /// The real output and the residual or gate, to be fetched while a tile is computed.
  OutputRows out;
  Rows operand;
  /// Weights to fetch for later, and how far each turn moves on in them. They may not exist.
  uintptr_t ahead;
  int64_t ahead_step;
};

template <int kRows, int kVectors>
using Sums = Floats[kRows][kVectors];

template <int kRows, int kVectors, class Visit>
HWY_INLINE void for_each_sum(Sums<kRows, kVectors>& sums, Visit visit) {
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) {
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) visit(sums[r][v], r, v * kFloatLanes);
  }
}

/// Each lane of `a` and `b` holds two int16, and each lane of the sums an int32.
template <int kVectors>
HWY_INLINE void add_pair_products(Floats a, const Floats (&b)[kVectors], Floats (&sums)[kVectors]) {
#if HWY_TARGET <= HWY_AVX2
  static_assert(kVectors == 2);
  // An array whose elements are operands of assembly would stay in memory.
  Floats first = sums[0];
  Floats second = sums[1];
  Floats product;
  asm volatile(
      "vpmaddwd %4, %2, %3\n\t"
      "vpmaddwd %5, %2, %2\n\t"
      "vpaddd %3, %0, %0\n\t"
      "vpaddd %2, %1, %1"
      : "+x"(first.raw), "+x"(second.raw), "+x"(a.raw), "=&x"(product.raw)
      : "x"(b[0].raw), "x"(b[1].raw));
  sums[0] = first;
  sums[1] = second;
#else
  const auto high = [](Floats pairs) HWY_ATTR { return hn::ShiftRight<16>(hn::BitCast(IntTag(), pairs)); };
  const auto low = [](Floats pairs) HWY_ATTR {
    return hn::ShiftRight<16>(hn::ShiftLeft<16>(hn::BitCast(IntTag(), pairs)));
  };
  for (int v = 0; v < kVectors; ++v) {
    sums[v] =
        hn::BitCast(FloatTag(), hn::BitCast(IntTag(), sums[v]) + high(a) * high(b[v]) + low(a) * low(b[v]));
  }
#endif
}

template <Operands kOperands, int kRows, int kVectors>
HWY_INLINE void add_outer_product(const float* const (&a)[kRows], int64_t k, const float* b,
                                  Sums<kRows, kVectors>& sums) {
  Floats weights[kVectors];
  UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = load_floats(b + v * kFloatLanes);
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) {
    const Floats value = splat(a[r][k]);
    if constexpr (kOperands == Operands::PairsByVnni) {
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] =
          add_int16_dots(value, weights[v], sums[r][v]);
    } else if constexpr (kOperands == Operands::Pairs) {
      add_pair_products(value, weights, sums[r]);
    } else {
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) add_product(value, weights[v], sums[r][v]);
    }
  }
}

/// Tiles of few rows are bound by memory, and need all the lines of a turn.
template <int kRows>
HWY_INLINE void prefetch_weights(uintptr_t ahead, int64_t step) {
  constexpr int kLines = kRows <= 3 ? 4 : ceil_div(kStepBytes, 256);
  UNBENT_UNROLLED for (int line = 0; line < kLines; ++line) { prefetch(ahead + line * (step / kLines)); }
}

template <Operands kOperands, int kRows, int kVectors>
HWY_INLINE void accumulate(Rows rows, const float* b, int64_t depth, uintptr_t& ahead, int64_t ahead_step,
                           Sums<kRows, kVectors>& sums) {
  constexpr bool kTwoSets = kOperands == Operands::FloatsInTwoSets;
  Sums<kRows, kVectors> odd_sums;
  if (kTwoSets) for_each_sum(odd_sums, [](Floats& sum, int, int64_t) HWY_ATTR { sum = splat(0); });
  const float* a[kRows];
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) a[r] = rows.row(r);
  int64_t k = 0;
  for (; k + kDepthStep <= depth; k += kDepthStep, b += kDepthStep * kPanelWidth, ahead += ahead_step) {
    prefetch_weights<kRows>(ahead, ahead_step);
    UNBENT_UNROLLED for (int step = 0; step < kDepthStep; ++step) {
      add_outer_product<kOperands>(a, k + step, b + step * kPanelWidth,
                                   kTwoSets && step % 2 == 1 ? odd_sums : sums);
    }
  }
  for (; k < depth; ++k, b += kPanelWidth) add_outer_product<kOperands>(a, k, b, sums);
  if (kTwoSets)
    for_each_sum(sums,
                 [&](Floats& sum, int r, int64_t lane) HWY_ATTR { sum += odd_sums[r][lane / kFloatLanes]; });
}

/// Returns how far the fetching of weights got.
template <Operands kOperands, int kRows, int kVectors>
HWY_NOINLINE uintptr_t multiply_strip(const Block& block, const Strip& strip) {
  constexpr bool kInt16 = kOperands >= Operands::Pairs;
  uintptr_t ahead = strip.ahead;
  for (int64_t row = 0; row < strip.rows; row += kRows) {
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r)
        __builtin_prefetch(strip.out.row(row) + r * strip.out.stride, 1);
    if (strip.operand.data != nullptr) {
      UNBENT_UNROLLED for (int r = 0; r < kRows; ++r)
          __builtin_prefetch(strip.operand.row(row) + r * strip.operand.stride);
    }
    Sums<kRows, kVectors> sums;
    for_each_sum(sums, [](Floats& sum, int, int64_t) HWY_ATTR { sum = splat(0); });
    accumulate<kOperands>({strip.a.row(row), strip.a.stride}, strip.panel, block.depth, ahead,
                          strip.ahead_step, sums);
    if (kInt16) {
      for_each_sum(sums, [&](Floats& sum, int r, int64_t lane) HWY_ATTR {
        const Floats scaled =
            hn::ConvertTo(FloatTag(), hn::BitCast(IntTag(), sum)) * splat(strip.row_scales[row + r]);
        sum = hn::MulAdd(scaled, load_floats(strip.column_scales + lane), load_floats(strip.bias + lane));
      });
    } else if (block.epilogue.bias != nullptr) {
      // Last, as written: a small bias must survive terms that cancel.
      for_each_sum(sums,
                   [&](Floats& sum, int, int64_t lane) HWY_ATTR { sum += load_floats(strip.bias + lane); });
    }
    if (strip.adds_residual) {
      const Rows residual{strip.operand.row(row), strip.operand.stride};
      for_each_sum(sums, [&](Floats& sum, int r, int64_t lane)
                             HWY_ATTR { sum += load_floats(residual.row(r) + lane); });
    }
    if (strip.clamps) {
      const Floats low = splat(block.epilogue.low);
      const Floats high = splat(block.epilogue.high);
      for_each_sum(sums,
                   [&](Floats& sum, int, int64_t) HWY_ATTR { sum = at_most(at_least(sum, low), high); });
    }
    const OutputRows to{strip.to.row(row), strip.to.stride};
    for_each_sum(sums,
                 [&](Floats& sum, int r, int64_t lane) HWY_ATTR { store_floats(sum, to.row(r) + lane); });
  }
  return ahead;
}

using MultiplyStrip = uintptr_t(const Block&, const Strip&);

template <Operands kOperands, int kVectors>
constexpr MultiplyStrip* kByHeight[kTileRows] = {
    multiply_strip<kOperands, 1, kVectors>, multiply_strip<kOperands, 2, kVectors>,
    multiply_strip<kOperands, 3, kVectors>, multiply_strip<kOperands, 4, kVectors>,
    multiply_strip<kOperands, 5, kVectors>, multiply_strip<kOperands, 6, kVectors>};

template <int kVectors>
constexpr MultiplyStrip* kInTwoSets[kFewRows] = {multiply_strip<Operands::FloatsInTwoSets, 1, kVectors>,
                                                 multiply_strip<Operands::FloatsInTwoSets, 2, kVectors>,
                                                 multiply_strip<Operands::FloatsInTwoSets, 3, kVectors>};

HWY_INLINE MultiplyStrip* const* strips_for(const Block& block, bool half) {
  using enum Operands;
  const bool int16 = block.row_scales != nullptr;
  if (!int16 && block.sums_in_two_sets)
    return half ? kInTwoSets<kPanelVectors / 2> : kInTwoSets<kPanelVectors>;
  if (!int16) return half ? kByHeight<Floats, kPanelVectors / 2> : kByHeight<Floats, kPanelVectors>;
  constexpr Operands kFastest = kMayHaveVnni ? PairsByVnni : Pairs;
  if (has_vnni(active_target())) return kByHeight<kFastest, kPanelVectors>;
  return kByHeight<Pairs, kPanelVectors>;
}

/// `strip` has what does not depend on its rows.
HWY_INLINE void run_strip(const Block& block, Strip& strip, int64_t row, int64_t height, int64_t column) {
  const Epilogue& epilogue = block.epilogue;
  const int64_t columns = std::min(kPanelWidth, block.columns - column);
  const bool int16 = block.row_scales != nullptr;
  const bool half = !int16 && columns <= kPanelWidth / 2;
  const bool in_registers = epilogue.is_simple() && columns == (half ? kPanelWidth / 2 : kPanelWidth);
  HWY_ALIGN float spilled[kStripTiles * kTileRows * kPanelWidth];
  strip.a = block.a.from(row, 0);
  strip.row_scales = int16 ? block.row_scales + row : nullptr;
  strip.out = block.out.from(row, column);
  strip.operand = (epilogue.residual.data != nullptr ? epilogue.residual : epilogue.gate).from(row, column);
  strip.to = in_registers ? strip.out : OutputRows{spilled, kPanelWidth};
  strip.adds_residual = in_registers && epilogue.residual.data != nullptr;
  strip.clamps = in_registers && epilogue.clamps();
  strip.ahead = strips_for(block, half)[height - 1](block, strip);
  if (in_registers) return;
  HWY_NAMESPACE::finish_rows(epilogue.from(row, column), {spilled, kPanelWidth}, strip.rows, columns,
                             strip.out);
}

}  // namespace

int64_t panel_width() { return kPanelWidth; }

// The tiles of one panel share the fetching of the next. Their heights differ by one at most, so that
// none is needlessly thin.
void multiply_block(const Block& block) {
  constexpr int64_t kStreamDistance = 2048;
  const int64_t tiles = ceil_div(block.rows, kTileRows);
  const int64_t height = block.rows / tiles;
  const int64_t taller_rows = block.rows % tiles * (height + 1);
  float last_bias[kPanelWidth] = {};
  Strip strip;
  strip.panel = block.panels;
  strip.ahead_step = ceil_div(kStepBytes, tiles);
  for (int64_t column = 0; column < block.columns; column += kPanelWidth, strip.panel += block.panel_stride) {
    const int64_t left = block.columns - column;
    strip.bias = block.epilogue.bias == nullptr ? kZeros : block.epilogue.bias + column;
    if (left < kPanelWidth) strip.bias = std::copy_n(strip.bias, left, last_bias) - left;
    strip.column_scales = block.column_scales == nullptr ? nullptr : block.column_scales + column;
    strip.ahead = reinterpret_cast<uintptr_t>(left <= kPanelWidth ? block.next_panel
                                                                  : strip.panel + block.panel_stride);
    if (tiles == 1) strip.ahead = reinterpret_cast<uintptr_t>(strip.panel) + kStreamDistance;
    for (int64_t row = 0; row < block.rows; row += strip.rows) {
      const bool taller = row < taller_rows;
      strip.rows =
          std::min(kStripTiles * (height + (taller ? 1 : 0)), (taller ? taller_rows : block.rows) - row);
      run_strip(block, strip, row, height + (taller ? 1 : 0), column);
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

int64_t panel_width() {
  static const int64_t width = UNBENT_DISPATCH(panel_width)();
  return width;
}

void multiply_block(const Block& block) {
  // The sums of int16 are exact.
  if (block.depth <= kDeepestSum || block.row_scales != nullptr)
    return UNBENT_DISPATCH(multiply_block)(block);
  const int64_t width = panel_width();
  const Scratch sums(block.rows * width * sizeof(float));
  for (int64_t column = 0; column < block.columns; column += width) {
    Block run = block;
    run.columns = std::min(width, block.columns - column);
    run.out = {sums.as<float>(), width};
    const Epilogue epilogue = block.epilogue.from(0, column);
    const Rows so_far{run.out.data, width};
    for (int64_t k = 0; k < block.depth; k += kSumRun) {
      poll_cancellation();
      run.a = block.a.from(0, k);
      run.depth = std::min(kSumRun, block.depth - k);
      run.panels = block.panels + column / width * block.panel_stride + k * width;
      run.next_panel = run.panels + run.depth * width;
      run.epilogue = {.residual = k > 0 ? so_far : Rows()};
      UNBENT_DISPATCH(multiply_block)(run);
    }
    for (int64_t row = 0; epilogue.bias != nullptr && row < block.rows; ++row)
      std::transform(epilogue.bias, epilogue.bias + run.columns, run.out.row(row), run.out.row(row),
                     std::plus());
    finish_rows(epilogue, so_far, block.rows, run.columns, block.out.from(0, column));
  }
}

}  // namespace unbent::kernels
#endif
