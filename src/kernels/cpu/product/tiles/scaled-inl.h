// The kernels of tiles for Right::Scaled. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_PRODUCT_SCALED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_PRODUCT_SCALED_INL_H
#undef UNBENT_PRODUCT_SCALED_INL_H
#else
#define UNBENT_PRODUCT_SCALED_INL_H
#endif

#include "kernels/cpu/product/tiles/dense-inl.h"
#include "kernels/cpu/product/tiles/x86-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

#if HWY_TARGET <= HWY_AVX2

/// The sums, two rows of the panel, two words of a row and their two additions fill the registers.
inline constexpr int kPairedRows = HWY_TARGET == HWY_AVX2 ? 4 : 5;
inline constexpr int kPairedVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;

/// What a paired tile does with words and with sums.
struct FloatNumbers {
  using Dot = Fma;
  static HWY_INLINE Words add_words(Words a, Words b) {
    Words sum;
    asm volatile("vaddps %2, %1, %0" : "=v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
  static HWY_INLINE Words add_sums(Words a, Words b) { return a + b; }
  static HWY_INLINE Floats value_of(Ints sum) { return as_words(sum); }
};

/// Sums may wrap on the way, since the last one is in range.
struct Int16Numbers {
  using Dot = Vpdpwssd;
  static HWY_INLINE Words add_words(Words a, Words b) {
    Words sum;
    asm volatile("vpaddw %2, %1, %0" : "=v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
  static HWY_INLINE Words add_sums(Words a, Words b) { return as_words(as_ints(a) + as_ints(b)); }
  static HWY_INLINE Floats value_of(Ints sum) { return to_floats(sum); }
};

template <class Numbers, int kRows, int kVectors>
HWY_INLINE void undo_scales(const Strip& strip, RowsOf<const std::byte> a, Sums<kRows, kVectors>& sums) {
  scale_and_bias(reinterpret_cast<const float*>(strip.panel), strip.bias, sums,
                 [&](Ints sum, int r, int) HWY_ATTR {
                   return Numbers::value_of(sum) * splat_word(a.row(r) + strip.depth * kWordBytes);
                 });
}

template <class RowDot>
struct Int16Kernel {
  template <int kPanel, int kRows, int kVectors>
  static HWY_INLINE void multiply(const Strip& strip, RowsOf<const std::byte> a, uintptr_t& ahead,
                                  Sums<kRows, kVectors>& sums) {
    clear(sums);
    accumulate<RowDot, kPanel>(strip, a, strip.panel + 2 * kVectorBytes * kPanel, ahead, sums);
    undo_scales<Int16Numbers>(strip, a, sums);
  }
};

/// Three products take two additions and two multiplications, which fills all four pipes of a core. Its work
/// is in steps, since a tile may pause between them.
template <class Numbers>
struct PairedKernel {
  template <int kRows, int kVectors>
  static HWY_INLINE void add_terms(const Strip& strip, RowsOf<const std::byte> a,
                                   Sums<kRows, kVectors>& sums) {
    for_each_sum(sums, [&](Words& sum, int r, int v) HWY_ATTR {
      const Words row_term = splat_word(a.row(r) + (strip.depth + 1) * kWordBytes);
      sum = Numbers::add_sums(sum, Numbers::add_sums(row_term, load_words(strip.panel, kVectors + v)));
    });
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void add_carried(OutputRows carried, Sums<kRows, kVectors>& sums) {
    for_each_sum(sums, [&](Words& sum, int r, int v) HWY_ATTR {
      sum = Numbers::add_sums(sum, load_floats(carried.row(r) + v * kFloatLanes));
    });
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void finish(const Strip& strip, RowsOf<const std::byte> a, Sums<kRows, kVectors>& sums) {
    undo_scales<Numbers>(strip, a, sums);
  }

  /// Adds the words from `begin` to `end` of each third.
  template <int kRows, int kVectors>
  static HWY_INLINE void add(const Strip& strip, RowsOf<const std::byte> a, int64_t begin, int64_t end,
                             uintptr_t& ahead, Sums<kRows, kVectors>& sums) {
    using Dot = typename Numbers::Dot;
    constexpr int64_t kRowBytes = kVectors * kVectorBytes;
    const std::byte* rows[kRows];
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] = a.row(r) + end * kWordBytes;
    const int64_t third = strip.depth / 3 * kWordBytes;
    const int64_t ahead_step = ceil_div(3 * strip.ahead_step, Tile::kTurn);
    const std::byte* b = strip.panel + (2 + 3 * begin) * kRowBytes;
    for (int64_t first = (begin - end) * kWordBytes, second = first + third, last = second + third;
         first != 0; first += kWordBytes, second += kWordBytes, last += kWordBytes, b += 3 * kRowBytes,
                 ahead += ahead_step) {
      // Else the compiler keeps a pointer for each third of each row, and runs out of registers.
      asm volatile("" : "+r"(first), "+r"(second), "+r"(last));
      fetch_weights<kRows, kVectors, 3>(ahead, ahead_step);
      Sums<2, kVectors> pair;
      for_each_sum(pair,
                   [&](Words& word, int w, int v) HWY_ATTR { word = load_words(b + w * kRowBytes, v); });
      UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Words x = splat_word(rows[r] + first);
        const Words y = splat_word(rows[r] + second);
        UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] =
            Dot::add(Numbers::add_words(x, pair[1][v]), Numbers::add_words(y, pair[0][v]), sums[r][v]);
      }
      add_outer_product<ByLanes<Dot>>(rows, last, b + 2 * kRowBytes, sums);
    }
  }
};

#endif

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
