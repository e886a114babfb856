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

/// Out of line, so that it has all the registers.
template <int kRows>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(RowsOf<const uint8_t> a, const IntegerMatrix::Panel& panel,
                                            float* to) {
  const int32_t* short_words = panel.words + panel.long_steps * 2 * kPanelWidth;
  const int64_t ahead = (2 * panel.long_steps + panel.short_steps + 2) * kRowBytes;
  Totals<kRows> totals;
  for_each_vector<kRows, kPanelVectors>([&](int r, int v) HWY_ATTR { totals[r][v] = splat(0); });
  add_steps<kRows, 2>(a, panel.words, panel.starts, panel.long_steps, ahead, totals);
  add_steps<kRows, 1>(a, short_words, panel.starts + panel.long_steps, panel.short_steps, ahead, totals);
  for_each_vector<kRows, kPanelVectors>(
      [&](int r, int v) HWY_ATTR { store_floats(totals[r][v], to + r * kPanelWidth + v * kFloatLanes); });
}

/// With VNNI the sums have 32 bits throughout, and so the panel's rows are the matrix's.
template <int kRows>
HWY_NOINLINE HWY_FLATTEN void multiply_tile_by_vnni(RowsOf<const uint8_t> a,
                                                    const IntegerMatrix::Panel& panel, float* to) {
  const int64_t ahead = (2 * panel.long_steps + 2) * kRowBytes;
  const uint8_t* rows[kRows];
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] = a.row(r);
  Totals<kRows> totals;
  for_each_vector<kRows, kPanelVectors>([&](int r, int v) HWY_ATTR { totals[r][v] = splat(0); });
  const int32_t* words = panel.words;
  for (int64_t k = 0; k < panel.long_steps * IntegerMatrix::kLongStep; k += IntegerMatrix::kLongStep) {
    fetch_ahead(words, ahead);
    UNBENT_UNROLLED for (int w = 0; w < 2; ++w, words += kPanelWidth) {
      Ints weights[kPanelVectors];
      UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) weights[v] = load_ints(words + v * kFloatLanes);
      UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Ints inputs = splat_bytes(rows[r] + k + w * IntegerMatrix::kShortStep);
        UNBENT_UNROLLED for (int v = 0; v < kPanelVectors; ++v) totals[r][v] =
            add_byte_dots(inputs, weights[v], totals[r][v]);
      }
    }
  }
  for_each_vector<kRows, kPanelVectors>(
      [&](int r, int v) HWY_ATTR { store_floats(totals[r][v], to + r * kPanelWidth + v * kFloatLanes); });
}

template <bool kVnni>
HWY_INLINE void multiply_tiles(RowsOf<const uint8_t> a, const IntegerMatrix::Panel& panel,
                               const Strip& strip) {
  constexpr int kTallest = kVnni ? 6 : HWY_TARGET == HWY_AVX2 ? 3 : 4;
  for_each_height<kTallest>(strip.rows, [&](auto height, int64_t row) {
    if constexpr (kVnni) {
      multiply_tile_by_vnni<height>(a.from(row, 0), panel, strip.sums + row * kPanelWidth);
    } else {
      multiply_tile<height>(a.from(row, 0), panel, strip.sums + row * kPanelWidth);
    }
  });
}

}  // namespace

/// `row_sums` is null if the matrix has no zeros.
void multiply_bytes(RowsOf<const uint8_t> a, int zero, const int32_t* row_sums,
                    const IntegerMatrix::Panel& panel, const float* scales, const Strip& strip) {
  has_vnni(active_target()) ? multiply_tiles<kMayHaveVnni>(a, panel, strip)
                            : multiply_tiles<false>(a, panel, strip);
  for (int64_t column = 0; column < strip.columns; column += kFloatLanes) {
    const Ints excess = hn::Mul(load_ints(panel.sums + column), splat_int(zero));
    const Ints zeros = load_ints(panel.zeros + column);
    const Floats scale = load_first(scales + column, std::min(kFloatLanes, strip.columns - column));
    const Floats bias = load_floats(strip.bias + column);
    float* sum = strip.sums + column;
    for (int64_t row = 0; row < strip.rows; ++row, sum += kPanelWidth) {
      Ints total = hn::BitCast(IntTag(), load_floats(sum)) - excess;
      if (row_sums != nullptr) total -= hn::Mul(zeros, splat_int(row_sums[row]));
      store_floats(hn::MulAdd(to_floats(total), scale, bias), sum);
    }
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {
namespace {

void write_window(const ByteRows& a, int64_t pixel, int64_t depth, uint8_t* to) {
  const WindowAxis& x = a.windows->x;
  const int64_t channels = a.bytes.stride;
  const int64_t index = pixel % x.output;
  const Interval taps = x.taps_inside(index);
  const int64_t run = x.dilation == 1 ? taps.size() : 1;
  std::memset(to, a.zero, depth);
  a.windows->for_each_input_row(
      a.windows->line(pixel / x.output), [&](int64_t first_tap, int64_t first_pixel) {
        for (int64_t tap = taps.begin; tap < taps.end; tap += run) {
          std::memcpy(to + (first_tap + tap) * channels, a.bytes.row(first_pixel + x.position(index, tap)),
                      run * channels);
        }
      });
}

/// Writes a row as unsigned bytes, with zeros up to a whole word. A signed one gains 128.
void write_row(const ByteRows& a, int64_t row, int64_t depth, std::span<uint64_t> words) {
  constexpr uint64_t kSignBits = 0x8080808080808080;
  auto* bytes = reinterpret_cast<uint8_t*>(words.data());
  words.back() = a.is_signed ? kSignBits : 0;
  if (a.windows != nullptr) {
    write_window(a, row, depth, bytes);
  } else {
    std::memcpy(bytes, a.bytes.row(row), depth);
  }
  if (!a.is_signed) return;
  for (uint64_t& word : words) word ^= kSignBits;
}

int64_t sum_of_bytes(std::span<const uint64_t> words) {
  constexpr uint64_t kEvenBytes = 0x00ff00ff00ff00ff;
  constexpr uint64_t kEachPair = 0x0001000100010001;
  uint64_t sum = 0;
  for (const uint64_t word : words)
    sum += ((word & kEvenBytes) + ((word >> 8) & kEvenBytes)) * kEachPair >> 48;
  return static_cast<int64_t>(sum);
}

}  // namespace

void integer_gemm(const ByteRows& a, const IntegerMatrix& b, const float* scales, const Epilogue& epilogue,
                  OutputRows out, ThreadPool& pool) {
  constexpr int64_t kFewestRows = 24;
  constexpr int64_t kMostRows = 96;
  const auto multiply = UNBENT_DISPATCH(multiply_bytes);
  const int64_t width = panel_width();
  const int64_t stride = round_up(b.depth(), IntegerMatrix::kLongStep);
  const int zero = a.is_signed ? a.zero - INT8_MIN : a.zero;
  for_each_part({.rows = a.count, .columns = b.columns()}, b.depth(), kFewestRows, kMostRows, pool,
                [&](const Part& part) {
                  const Scratch room(part.rows * stride);
                  int32_t row_sums[kMostRows];
                  for (int64_t row = 0; row < part.rows; ++row) {
                    const std::span words(room.as<uint64_t>() + row * stride / 8, stride / 8);
                    write_row(a, part.row + row, b.depth(), words);
                    if (b.has_zeros())
                      row_sums[row] = static_cast<int32_t>(sum_of_bytes(words) - b.depth() * zero);
                  }
                  for_each_strip(part, epilogue, out, [&](const Strip& strip) {
                    const int64_t row = strip.row - part.row;
                    multiply({room.as<uint8_t>() + row * stride, stride}, zero,
                             b.has_zeros() ? row_sums + row : nullptr, b.panel(strip.column / width),
                             scales + strip.column, strip);
                  });
                });
}

}  // namespace unbent::kernels
#endif
