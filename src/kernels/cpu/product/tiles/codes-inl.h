// The kernels of tiles whose panels hold weight-only codes. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_PRODUCT_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_PRODUCT_CODES_INL_H
#undef UNBENT_PRODUCT_CODES_INL_H
#else
#define UNBENT_PRODUCT_CODES_INL_H
#endif

#include <algorithm>

#include "kernels/cpu/product/tiles/dense-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// Moves down the blocks of one panel.
template <int kVectors>
class BlockReader {
 public:
  explicit HWY_INLINE BlockReader(const Strip& strip) : strip_(strip), next_(strip.panel) {}

  /// Enters the block that starts at depth `k`, and gives the depth at which it ends.
  HWY_INLINE int64_t enter_block(int64_t k) {
    scales_ = next_row();
    if (strip_.has_zeros) zeros_ = next_row();
    return std::min(strip_.depth, k + strip_.block);
  }

  HWY_INLINE const std::byte* next_row() {
    constexpr int64_t kStreamDistance = 4096;
    prefetch(reinterpret_cast<uintptr_t>(next_) + kStreamDistance);
    next_ += kVectors * kVectorBytes;
    return last_row();
  }

  HWY_INLINE const std::byte* last_row() const { return next_ - kVectors * kVectorBytes; }

  HWY_INLINE Floats scale(int v) const { return load_words(scales_, v); }
  HWY_INLINE Floats zero(int v) const {
    return zeros_ != nullptr ? load_words(zeros_, v) : splat(strip_.common_zero);
  }

  /// Calls use(depth within the word, v, code - zero) for the next row of words.
  template <int kBits, class Use>
  HWY_INLINE void for_each_code(const Floats* zeros, Use use) {
    const std::byte* words = next_row();
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Ints word = as_ints(load_words(words, v));
      UNBENT_UNROLLED for (int i = 0; i < 32 / kBits; ++i) {
        // A code is masked where it lies and scaled down as a float, which spares most shifts.
        const int position = i % 4 * 8 + i / 4 * 4;
        const int within = position % 16;
        const Ints code =
            hn::And(position < 16 ? word : hn::ShiftRight<16>(word), splat_int(((1 << kBits) - 1) << within));
        use(i, v, hn::MulSub(to_floats(code), splat(1.0F / static_cast<float>(1 << within)), zeros[v]));
      }
    }
  }

 private:
  const Strip& strip_;
  const std::byte* next_;
  const std::byte* scales_ = nullptr;
  const std::byte* zeros_ = nullptr;
};

/// One row of floats, with each code made a float as it is used.
template <int kBits>
struct CodeKernel {
  template <int kPanel, int kVectors>
  static HWY_INLINE void multiply(const Strip& strip, RowsOf<const std::byte> a, uintptr_t& /*ahead*/,
                                  Sums<1, kVectors>& sums) {
    BlockReader<kVectors> reader(strip);
    const auto* row = reinterpret_cast<const float*>(a.data);
    clear(sums);
    for (int64_t k = 0; k < strip.depth;) {
      const int64_t end = reader.enter_block(k);
      Floats zeros[kVectors];
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) zeros[v] = reader.zero(v);
      Sums<2, kVectors> sets;
      clear(sets);
      for (; k < end; k += 32 / kBits) {
        reader.template for_each_code<kBits>(zeros, [&](int i, int v, Floats weight) HWY_ATTR {
          add_product(splat(row[k + i]), weight, sets[i % 2][v]);
        });
      }
      for_each_sum(sums, [&](Floats& sum, int, int v)
                             HWY_ATTR { sum = hn::MulAdd(sets[0][v] + sets[1][v], reader.scale(v), sum); });
    }
    add_bias(strip.bias, sums);
  }
};

/// Rounded runs times 4-bit codes, which are the same bytes signed or not. A Dot that sums in fewer than 32
/// bits has `first(a, b)` to start a sum and `total(sum)` to end it.
template <class Dot>
struct RunKernel {
  template <int kPanel, int kRows, int kVectors>
  static HWY_INLINE void multiply(const Strip& strip, RowsOf<const std::byte> a, uintptr_t& /*ahead*/,
                                  Sums<kRows, kVectors>& sums) {
    BlockReader<kVectors> reader(strip);
    clear(sums);
    for (int64_t k = 0; k < strip.depth;) {
      for (const int64_t end = reader.enter_block(k); k < end;
           k += RoundedRun::kLength, a.data += sizeof(RoundedRun)) {
        add_run(a, reader, sums);
      }
    }
    add_bias(strip.bias, sums);
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void add_run(RowsOf<const std::byte> a, BlockReader<kVectors>& reader,
                                 Sums<kRows, kVectors>& sums) {
    constexpr bool kIsPartial = requires { &Dot::total; };
    const auto run_of = [&](int r) { return reinterpret_cast<const RoundedRun*>(a.row(r)); };
    Sums<kRows, kVectors> dots;
    UNBENT_UNROLLED for (int k = 0; k < RoundedRun::kLength; k += 4) {
      const std::byte* words = k % 8 == 0 ? reader.next_row() : reader.last_row();
      Words weights[kVectors];
      UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const Ints word = as_ints(load_words(words, v));
        weights[v] = as_words(hn::And(k % 8 == 0 ? word : hn::ShiftRight<4>(word), splat_int(0x0f0f0f0f)));
      }
      for_each_sum(dots, [&](Words& dot, int r, int v) HWY_ATTR {
        const Words codes = splat_word(run_of(r)->codes + k);
        if constexpr (kIsPartial) {
          dot = k == 0 ? Dot::first(weights[v], codes) : Dot::add(weights[v], codes, dot);
        } else {
          dot = Dot::add(weights[v], codes, k == 0 ? splat(0) : dot);
        }
      });
    }
    for_each_sum(sums, [&](Floats& sum, int r, int v) HWY_ATTR {
      if constexpr (kIsPartial) dots[r][v] = Dot::total(dots[r][v]);
      const Floats exact =
          hn::NegMulAdd(reader.zero(v), splat(run_of(r)->sum_of_codes), to_floats(as_ints(dots[r][v])));
      sum = hn::MulAdd(exact * splat(run_of(r)->scale), reader.scale(v), sum);
    });
  }
};

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
