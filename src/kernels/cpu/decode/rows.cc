#include "kernels/cpu/decode/rows.h"

#include <algorithm>

#include "base/memory.h"
#include "kernels/cpu/dispatch.h"
#include "kernels/cpu/nest.h"
#include "kernels/cpu/product/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/decode/rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {
namespace {

using WordTag = hn::RebindToUnsigned<FloatTag>;
using Words = hn::Vec<WordTag>;
constexpr int kSpan = CodeLayout::kSpan;

/// Each byte of `picks` chooses one of kSpan.
HWY_INLINE Words looked_up(const void* table, Words picks) {
  const auto* bytes = static_cast<const uint8_t*>(table);
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(WordTag(), bytes[picks.raw & 255] | bytes[picks.raw >> 8] << 8);
#else
  const hn::Repartition<uint8_t, WordTag> tag;
  return hn::BitCast(WordTag(), hn::TableLookupBytes(hn::LoadDup128(tag, bytes), hn::BitCast(tag, picks)));
#endif
}

/// A vector's lanes of a Window.
struct Reader {
  Reader(const CodeLayout::Window& window, int64_t lane)
      : picks(hn::LoadU(WordTag(), &window.picks[lane])),
        shifts(hn::LoadU(WordTag(), &window.shifts[lane])),
        mask(hn::Set(WordTag(), window.mask)),
        first(window.first) {}

  HWY_INLINE Words bits_in(const uint8_t* row) const {
    return (looked_up(row + first, picks) >> shifts) & mask;
  }

  Words picks, shifts, mask;
  int64_t first;
};

/// A few rows, which are decoded a vector of columns at a time so that its Readers stay in registers.
struct Band {
  int64_t rows, columns;
  RowsOf<const uint8_t> bytes;
  StridedMatrix scales, minima;
  OutputRows out;
};

template <bool kHasHigh, bool kHasMinima>
void decode(const CodeLayout& layout, const Band& band) {
  const bool has_levels = layout.has_levels;
  const uint32_t sign = layout.bits == 8 || has_levels ? 128 : 0;
  const Ints zero = hn::Set(IntTag(), layout.zero + static_cast<int>(sign));
  for_vectors(band.columns, [&, band](int64_t column, auto part) HWY_ATTR {
    const Reader low(layout.low[column / kSpan], column % kSpan);
    const Reader high(kHasHigh ? layout.high[column / kSpan] : layout.low[0], column % kSpan);
    const int64_t group = layout.groups[column / kSpan];
    for (int64_t i = 0; i < band.rows; ++i) {
      Words code = low.bits_in(band.bytes.row(i));
      if (kHasHigh) code |= high.bits_in(band.bytes.row(i));
      if (has_levels) code = looked_up(layout.levels.data(), code) & hn::Set(WordTag(), UINT8_MAX);
      const Ints whole = hn::BitCast(IntTag(), code ^ hn::Set(WordTag(), sign)) - zero;
      const Floats y =
          rounded_product(hn::ConvertTo(FloatTag(), whole), splat(*band.scales.from(i, group).data));
      part.store(kHasMinima ? y - splat(*band.minima.from(i, group).data) : y, band.out.row(i) + column);
    }
  });
}

}  // namespace

void decode_some(const CodeLayout& layout, const Strided& bytes, const Strided& scales, const Strided* minima,
                 const Strided& out, int64_t begin, int64_t end) {
  constexpr int64_t kBandCodes = 2048;
  const auto run = layout.high.empty() ? (minima != nullptr ? decode<false, true> : decode<false, false>)
                                       : (minima != nullptr ? decode<true, true> : decode<true, false>);
  const int64_t columns = out.shape[1], width = bytes.shape[1], most = ceil_div(kBandCodes, columns);
  const bool lies_apart = bytes.strides[1] != 1;
  const Scratch copy(lies_apart ? most * width : 0);
  for (int64_t first = begin; first < end; first += most) {
    const auto from_first = [&](const Strided& all) {
      return StridedMatrix{all.as<float>(), all.strides[0], all.strides[1]}.from(first, 0);
    };
    const int64_t rows = std::min(most, end - first);
    const RowsOf<const uint8_t> stored{bytes.as<uint8_t>() + first * bytes.strides[0], bytes.strides[0]};
    for (int64_t i = 0; lies_apart && i < rows * width; ++i)
      copy.as<uint8_t>()[i] = stored.row(i / width)[i % width * bytes.strides[1]];
    run(layout, {rows, columns, lies_apart ? RowsOf<const uint8_t>{copy.as<uint8_t>(), width} : stored,
                 from_first(scales), from_first(minima != nullptr ? *minima : scales),
                 OutputRows{out.as<float>(), out.strides[0]}.from(first, 0)});
  }
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace unbent::kernels {

void CodeLayout::add_bits(std::span<const int> places, int width, int64_t row_bytes) {
  for (size_t start = 0; start < places.size(); start += kSpan) {
    const auto some = places.subspan(start, std::min<size_t>(kSpan, places.size() - start));
    Window& window = (bits == 0 ? low : high).emplace_back();
    window.first = static_cast<int>(std::min<int64_t>(std::ranges::min(some) / 8, row_bytes - kSpan));
    window.mask = ((1U << width) - 1) << bits;
    for (size_t i = 0; i < some.size(); ++i) {
      window.picks[i] = (some[i] / 8 - window.first) << 8;
      window.shifts[i] = 8 + some[i] % 8 - bits;
    }
  }
  bits += width;
}

void decode_rows(const CodeLayout& layout, const Strided& bytes, const Strided& scales, const Strided* minima,
                 const Strided& out, ThreadPool& pool) {
  pool.for_ranges(out.shape[0], grain_for(out.shape[1] * 6), [&](int64_t begin, int64_t end) {
    UNBENT_DISPATCH(decode_some)(layout, bytes, scales, minima, out, begin, end);
  });
}

}  // namespace unbent::kernels
#endif
