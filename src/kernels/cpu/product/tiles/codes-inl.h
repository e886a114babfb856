// The kernels of tiles whose panels hold weight-only codes. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_PRODUCT_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_PRODUCT_CODES_INL_H
#undef UNBENT_PRODUCT_CODES_INL_H
#else
#define UNBENT_PRODUCT_CODES_INL_H
#endif

#include <algorithm>
#include <utility>

#include "kernels/cpu/product/tiles/dense-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// Moves down the blocks of one panel, and fetches at the strip's pace.
template <int kVectors>
class BlockReader {
 public:
  HWY_INLINE BlockReader(const Strip& strip, uintptr_t& ahead)
      : strip_(strip),
        next_(strip.panel),
        ahead_(ahead),
        ahead_step_((strip.ahead_step + Tile::kTurn - 1) / Tile::kTurn),
        common_zero_(strip.common_zero) {}

  /// Enters the block that starts at depth `k`, and gives the depth at which it ends.
  HWY_INLINE int64_t enter_block(int64_t k) {
    scales_ = next_row();
    if (strip_.has_zeros) zeros_ = next_row();
    return std::min(strip_.depth, k + strip_.block);
  }

  HWY_INLINE const std::byte* next_row() {
    fetch_bytes<kVectors * kVectorBytes>(ahead_);
    ahead_ += ahead_step_;
    return std::exchange(next_, next_ + kVectors * kVectorBytes);
  }

  HWY_INLINE Floats scale(int v) const { return load_words(scales_, v); }
  HWY_INLINE Floats zero(int v) const {
    return zeros_ != nullptr ? load_words(zeros_, v) : splat(common_zero_);
  }

  /// Calls use(turn, depth within the word, codes - zeros) for each depth of the next row of words.
  ///
  /// A code is masked where it lies in a half word, under the exponent that makes its lowest bit worth 1.
  /// Subtracting that power of two leaves the code, with no shift or conversion of its own.
  template <int kBits, bool kHasZeros, class Use>
  HWY_INLINE void for_each_depth(Use use) {
    const std::byte* words = next_row();
    UNBENT_UNROLLED for (int half = 0; half < 32; half += 16) {
      Words under_ones[kVectors];
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const Ints word = as_ints(load_words(words, v));
        under_ones[v] = hn::Or(as_words(half == 0 ? word : hn::ShiftRight<16>(word)), splat(kInfinity));
      }
      UNBENT_UNROLLED for (int bit = 0; bit < 16; bit += kBits) {
        const Words mask = as_words(splat_int((127 + 23 - bit) << 23 | ((1 << kBits) - 1) << bit));
        const auto power = static_cast<float>(1 << (23 - bit));
        Floats weights[kVectors];
        UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) {
          const Floats raised = hn::And(under_ones[v], mask);
          weights[v] = kHasZeros ? raised - splat(power) - load_words(zeros_, v)
                                 : raised - splat(power + common_zero_);
        }
        use((half + bit) / kBits, (half + bit) / 8 + bit % 8, weights);
      }
    }
  }

 private:
  const Strip& strip_;
  const std::byte* next_;
  uintptr_t& ahead_;
  int64_t ahead_step_;
  float common_zero_;
  const std::byte* scales_ = nullptr;
  const std::byte* zeros_ = nullptr;
};

/// Rows of floats, with each code made a float as it is used.
template <int kBits>
struct CodeKernel {
  template <int kPanel, int kRows, int kVectors>
  static HWY_INLINE void multiply(const Strip& strip, RowsOf<const std::byte> a, uintptr_t& ahead,
                                  Sums<kRows, kVectors>& sums) {
    clear(sums);
    strip.has_zeros ? add_blocks<true>(strip, a, ahead, sums) : add_blocks<false>(strip, a, ahead, sums);
    add_bias(strip.bias, sums);
  }

  template <bool kHasZeros, int kRows, int kVectors>
  static HWY_INLINE void add_blocks(const Strip& strip, RowsOf<const std::byte> a, uintptr_t& ahead,
                                    Sums<kRows, kVectors>& sums) {
    BlockReader<kVectors> reader(strip, ahead);
    const std::byte* rows[kRows];
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] = a.row(r);
    for (int64_t k = 0; k < strip.depth;) {
      const int64_t end = reader.enter_block(k);
      SumSets<kRows, kVectors> sets;
      do {
        reader.template for_each_depth<kBits, kHasZeros>(
            [&](int turn, int i, const Floats(&weights)[kVectors])
                HWY_ATTR { sets.add(turn, rows, (k + i) * kWordBytes, weights); });
        k += 32 / kBits;
      } while (k < end);
      for_each_sum(sums, [&](Floats& sum, int r, int v)
                             HWY_ATTR { sum = hn::MulAdd(sets.total(r, v), reader.scale(v), sum); });
    }
  }
};

/// Rounded runs times codes. Those of 4 bits are the same bytes signed or not; for those of 8, `kIsSigned`
/// says that the Dot takes signed ones. A Dot that sums in fewer than 32 bits has `first(a, b)` to start a
/// sum and `total(sum)` to end it, and takes 4 bits of a code at a time.
template <class Dot, int kBits, bool kIsSigned = false>
struct RunKernel {
  static constexpr bool kIsPartial = requires { &Dot::total; };

  template <int kPanel, int kRows, int kVectors>
  static HWY_INLINE void multiply(const Strip& strip, RowsOf<const std::byte> a, uintptr_t& ahead,
                                  Sums<kRows, kVectors>& sums) {
    BlockReader<kVectors> reader(strip, ahead);
    clear(sums);
    for (int64_t k = 0; k < strip.depth;) {
      for (const int64_t end = reader.enter_block(k); k < end;
           k += RoundedRun::kLength, a.data += sizeof(RoundedRun)) {
        add_run(a, reader, sums);
      }
    }
    add_bias(strip.bias, sums);
  }

  static HWY_INLINE const RoundedRun& run_of(RowsOf<const std::byte> a, int r) {
    return *reinterpret_cast<const RoundedRun*>(a.row(r));
  }

  static HWY_INLINE Words nibbles(Words words, bool high) {
    return as_words(
        hn::And(high ? hn::ShiftRight<4>(as_ints(words)) : as_ints(words), splat_int(0x0f0f0f0f)));
  }

  /// bytes_at(step, v) gives the weights of each four depths in turn.
  template <int kRows, int kVectors, class BytesAt>
  static HWY_INLINE void take_dots(RowsOf<const std::byte> a, Sums<kRows, kVectors>& dots, BytesAt bytes_at) {
    UNBENT_UNROLLED for (int k = 0; k < RoundedRun::kLength; k += 4) {
      Words weights[kVectors];
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = bytes_at(k / 4, v);
      for_each_sum(dots, [&](Words& dot, int r, int v) HWY_ATTR {
        const Words codes = splat_word(run_of(a, r).codes + k);
        if constexpr (kIsPartial) {
          dot = k == 0 ? Dot::first(weights[v], codes) : Dot::add(weights[v], codes, dot);
        } else {
          dot = Dot::add(weights[v], codes, k == 0 ? splat(0) : dot);
        }
      });
    }
    if constexpr (kIsPartial)
      for_each_sum(dots, [](Words& dot, int, int) HWY_ATTR { dot = Dot::total(dot); });
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void add_run(RowsOf<const std::byte> a, BlockReader<kVectors>& reader,
                                 Sums<kRows, kVectors>& sums) {
    // Each row is taken as it is first needed, since a burst of fetches would stall.
    const std::byte* rows[RoundedRun::kLength * kBits / 32] = {};
    int taken = 0;
    const auto words = [&](int row, int v) HWY_ATTR {
      if (row == taken) rows[taken++] = reader.next_row();
      return load_words(rows[row], v);
    };
    Sums<kRows, kVectors> dots;
    if constexpr (kBits == 4) {
      take_dots(a, dots,
                [&](int step, int v) HWY_ATTR { return nibbles(words(step / 2, v), step % 2 == 1); });
    } else if constexpr (kIsPartial) {
      Sums<kRows, kVectors> high;
      take_dots(a, high, [&](int step, int v) HWY_ATTR { return nibbles(words(step, v), true); });
      take_dots(a, dots, [&](int step, int v) HWY_ATTR { return nibbles(words(step, v), false); });
      for_each_sum(dots, [&](Words& dot, int r, int v) HWY_ATTR {
        dot = as_words(as_ints(dot) + hn::ShiftLeft<4>(as_ints(high[r][v])));
      });
    } else if constexpr (kIsSigned) {
      const Words signs = as_words(splat_int(~0x7f7f7f7f));
      take_dots(a, dots, [&](int step, int v) HWY_ATTR { return hn::Xor(words(step, v), signs); });
    } else {
      take_dots(a, dots, words);
    }
    for_each_sum(sums, [&](Floats& sum, int r, int v) HWY_ATTR {
      const Floats sum_of_codes = splat(run_of(a, r).sum_of_codes);
      Floats dot = to_floats(as_ints(dots[r][v]));
      if constexpr (kIsSigned) dot = hn::MulAdd(splat(128), sum_of_codes, dot);
      const Floats exact = hn::NegMulAdd(reader.zero(v), sum_of_codes, dot);
      sum = hn::MulAdd(exact * splat(run_of(a, r).scale), reader.scale(v), sum);
    });
  }
};

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
