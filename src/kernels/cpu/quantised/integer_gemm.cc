#include "kernels/cpu/quantised/integer_gemm.h"

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/gemm/packed_matrix.h"
#include "kernels/cpu/quantised/parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantised/integer_gemm.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/quantised/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kRowBytes = kPanelWidth * sizeof(int32_t);

template <int kRows>
using Totals = IntBits[kRows][kPanelVectors];

/// Takes `steps` steps of kWords rows of words each, and fetches what lies `ahead` bytes on.
template <int kRows, int kWords>
HWY_INLINE void add_steps(RowsOf<const uint8_t> a, const int32_t* words, const int32_t* starts, int64_t steps,
                          int64_t ahead, Totals<kRows>& totals) {
  for (int64_t step = 0; step < steps; ++step, words += kWords * kPanelWidth) {
    const uint8_t* inputs = a.data + starts[step];
    Ints weights[kWords][kPanelVectors];
    for_each_vector<kWords, kPanelVectors>(
        [&](int w, int v) HWY_ATTR { weights[w][v] = load_ints(words + w * kPanelWidth + v * kFloatLanes); });
    UNBENT_UNROLLED for (int w = 0; w < kWords; ++w) fetch_ahead(words, ahead + w * kRowBytes);
    for_each_vector<kRows, kPanelVectors>([&](int r, int v) HWY_ATTR {
      const uint8_t* row = inputs + r * a.stride;
      Ints partial = partial_products(splat_bytes(row), weights[0][v]);
      if constexpr (kWords == 2) add_partial(partial_products(splat_bytes(row + 4), weights[1][v]), partial);
      add_total(total_of(partial), totals[r][v]);
    });
  }
}

/// Out of line, since it needs all the registers.
template <int kRows>
HWY_NOINLINE HWY_FLATTEN void add_all_steps(RowsOf<const uint8_t> a, const IntegerMatrix::Panel& panel,
                                            int64_t ahead, Totals<kRows>& totals) {
  const int32_t* short_words = panel.words + panel.long_steps * 2 * kPanelWidth;
  Totals<kRows> held;
  for_each_vector<kRows, kPanelVectors>([&](int r, int v) HWY_ATTR { held[r][v] = totals[r][v]; });
  add_steps<kRows, 2>(a, panel.words, panel.starts, panel.long_steps, ahead, held);
  add_steps<kRows, 1>(a, short_words, panel.starts + panel.long_steps, panel.short_steps, ahead, held);
  for_each_vector<kRows, kPanelVectors>([&](int r, int v) HWY_ATTR { totals[r][v] = held[r][v]; });
}

/// With VNNI the sums have 32 bits throughout, and so the panel's rows are the matrix's.
template <int kRows>
HWY_INLINE void add_dots(RowsOf<const uint8_t> a, const IntegerMatrix::Panel& panel, int64_t ahead,
                         Totals<kRows>& totals) {
  const uint8_t* rows[kRows];
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] = a.row(r);
  const int32_t* words = panel.words;
  for (int64_t k = 0; k < panel.long_steps * IntegerMatrix::kLongStep; k += IntegerMatrix::kLongStep) {
    UNBENT_UNROLLED for (int w = 0; w < 2; ++w, words += kPanelWidth) {
      fetch_ahead(words, ahead);
      Ints weights[kPanelVectors];
      UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) weights[v] = load_ints(words + v * kFloatLanes);
      UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Ints inputs = splat_bytes(rows[r] + k + w * IntegerMatrix::kShortStep);
        UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) totals[r][v] =
            add_byte_dots(inputs, weights[v], totals[r][v]);
      }
    }
  }
}

/// Some rows times one panel.
struct Column {
  RowsOf<const uint8_t> a;
  const IntegerMatrix::Panel& panel;
  /// Null if the matrix has no zeros.
  const int32_t* row_sums;
  /// The sums start at minus what the inputs' zero point adds to them.
  Ints first[kPanelVectors];
  Floats scales[kPanelVectors];
  Floats biases[kPanelVectors];
  int64_t columns;
  OutputRows to;
};

template <bool kVnni, int kRows>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const Column& column, int64_t row) {
  const IntegerMatrix::Panel& panel = column.panel;
  const RowsOf<const uint8_t> a{column.a.row(row), column.a.stride};
  const int64_t ahead = (2 * panel.long_steps + panel.short_steps + 2) * kRowBytes;
  Totals<kRows> totals;
  for_each_vector<kRows, kPanelVectors>(
      [&](int r, int v) HWY_ATTR { totals[r][v] = hn::BitCast(FloatTag(), column.first[v]); });
  if constexpr (kVnni) {
    // Tiles take turns at the two cache lines of a row of words.
    add_dots<kRows>(a, panel, ahead + row / kRows % 2 * kRowBytes / 2, totals);
  } else {
    add_all_steps<kRows>(a, panel, ahead, totals);
  }
  const OutputRows to{column.to.row(row), column.to.stride};
  const int64_t columns = column.columns;
  const int32_t* row_sums = column.row_sums;
  for_each_vector<kRows, kPanelVectors>([&](int r, int v) HWY_ATTR {
    Ints total = hn::BitCast(IntTag(), totals[r][v]);
    if (row_sums != nullptr)
      total -= hn::Mul(load_ints(panel.zeros + v * kFloatLanes), splat_int(row_sums[row + r]));
    const Floats value = hn::MulAdd(to_floats(total), column.scales[v], column.biases[v]);
    const int64_t lanes = columns - v * kFloatLanes;
    if (lanes >= kFloatLanes) {
      store_floats(value, to.row(r) + v * kFloatLanes);
    } else if (lanes > 0) {
      store_first(value, to.row(r) + v * kFloatLanes, lanes);
    }
  });
}

template <bool kVnni>
HWY_INLINE void multiply_tiles(const Column& column, int64_t rows) {
  constexpr int kTallest = kVnni ? 6 : HWY_TARGET == HWY_AVX2 ? 3 : 4;
  for_each_height<kTallest>(rows,
                            [&](auto height, int64_t row) { multiply_tile<kVnni, height>(column, row); });
}

}  // namespace

/// Writes the scaled sums of a part of one panel, and their bias if there is one. All pointers start at the
/// part.
void multiply_bytes(RowsOf<const uint8_t> a, int zero, const int32_t* row_sums,
                    const IntegerMatrix::Panel& panel, const float* scales, const float* bias,
                    const Part& part, OutputRows to) {
  Column column{.a = a, .panel = panel, .row_sums = row_sums, .columns = part.columns, .to = to};
  for (int v = 0; v < kPanelVectors; ++v) {
    const int64_t first = std::min(v * kFloatLanes, part.columns);
    const int64_t lanes = std::min(kFloatLanes, part.columns - first);
    column.first[v] = hn::Mul(load_ints(panel.sums + v * kFloatLanes), splat_int(-zero));
    column.scales[v] = load_first(scales + first, lanes);
    column.biases[v] = bias != nullptr ? load_first(bias + first, lanes) : splat(0);
  }
  if (has_vnni(active_target())) return multiply_tiles<kMayHaveVnni>(column, part.rows);
  multiply_tiles<false>(column, part.rows);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void integer_gemm(const ByteRows& a, const IntegerMatrix& b, const float* scales, const Epilogue& epilogue,
                  OutputRows out, ThreadPool& pool) {
  constexpr int64_t kFewestRows = 48;
  constexpr int64_t kMostRows = 96;
  const auto multiply = UNBENT_DISPATCH(multiply_bytes);
  const int64_t width = panel_width();
  const int64_t stride = round_up(b.depth(), IntegerMatrix::kLongStep);
  const int zero = a.is_signed ? a.zero - INT8_MIN : a.zero;
  const bool in_place = a.windows == nullptr && !a.is_signed && !b.has_zeros() && stride == b.depth();
  const bool only_adds_bias = epilogue.is_simple() && epilogue.residual.data == nullptr && !epilogue.clamps();
  const auto compute = [&](const Part& part) {
    const Scratch room(in_place ? 0 : part.rows * stride);
    if (!in_place) write_rows(a, {part.row, part.row + part.rows}, b.depth(), {room.as<uint8_t>(), stride});
    const auto rows =
        in_place ? a.bytes.from(part.row, 0) : RowsOf<const uint8_t>{room.as<uint8_t>(), stride};
    int32_t row_sums[kMostRows];
    for (int64_t row = 0; row < part.rows && b.has_zeros(); ++row)
      row_sums[row] = static_cast<int32_t>(sum_of_bytes(rows.row(row), stride) - b.depth() * zero);
    const auto multiply_into = [&](const Part& strip, OutputRows to) {
      const int64_t row = strip.row - part.row;
      multiply(rows.from(row, 0), zero, b.has_zeros() ? row_sums + row : nullptr,
               b.panel(strip.column / width), scales + strip.column, epilogue.from(0, strip.column).bias,
               strip, to);
    };
    if (!only_adds_bias)
      return for_each_strip(part, epilogue, out,
                            [&](const Strip& strip) { multiply_into(strip, {strip.sums, width}); });
    for (int64_t column = part.column, end = column + part.columns; column < end; column += width)
      multiply_into({part.row, part.rows, column, std::min(width, end - column)}, out.from(part.row, column));
  };
  for_each_part({.rows = a.count, .columns = b.columns()}, b.depth(), kFewestRows, kMostRows, pool, compute);
}

}  // namespace unbent::kernels
#endif
