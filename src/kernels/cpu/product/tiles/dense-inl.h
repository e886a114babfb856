// The kernels of tiles whose panels hold a number for each weight. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_PRODUCT_DENSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_PRODUCT_DENSE_INL_H
#undef UNBENT_PRODUCT_DENSE_INL_H
#else
#define UNBENT_PRODUCT_DENSE_INL_H
#endif

#include "kernels/cpu/product/tiles/sums-inl.h"

// A kernel's `multiply<kPanel>(strip, a, ahead, sums)` sets the sums to the float32 products of the rows `a`
// with a panel of kPanel vectors, plus the bias. The loop and the instruction that it repeats are apart:
// `Dot::add(a, b, sum)` gives `sum` plus, in each lane, the products of the parts of two words.

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

struct Fma {
  static HWY_INLINE Words add(Words a, Words b, Words sum) {
    add_product(a, b, sum);
    return sum;
  }
};

/// Multiplies one word of a row with a row of the panel.
template <class Dot>
struct ByLanes {
  template <int kVectors>
  static HWY_INLINE void add(Words a, const Words (&b)[kVectors], Words (&sums)[kVectors]) {
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) sums[v] = Dot::add(a, b[v], sums[v]);
  }
};

template <class RowDot, int kRows, int kVectors>
HWY_INLINE void add_outer_product(const std::byte* const (&rows)[kRows], int64_t offset, const std::byte* b,
                                  Sums<kRows, kVectors>& sums) {
  Words weights[kVectors];
  UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = load_words(b, v);
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) RowDot::add(splat_word(rows[r] + offset), weights, sums[r]);
}

template <int64_t kBytes>
HWY_INLINE void fetch_bytes(uintptr_t ahead) {
  UNBENT_UNROLLED for (int64_t line = 0; line < kBytes; line += 64) prefetch(ahead + line);
}

template <int kLines>
HWY_INLINE void fetch_lines(uintptr_t ahead, int64_t step) {
  UNBENT_UNROLLED for (int line = 0; line < kLines; ++line) prefetch(ahead + line * (step / kLines));
}

/// Tiles are bound by memory, and need more lines of a turn, if they have few rows or if few of them share a
/// panel, which makes their steps long.
template <int kRows, int kPanel, int kTurn = Tile::kTurn>
HWY_INLINE void fetch_weights(uintptr_t ahead, int64_t step) {
  constexpr int64_t kBytes = kTurn * kPanel * kVectorBytes;
  constexpr int64_t kFewLines = ceil_div(kBytes, 256);
  kRows <= 3 || step > 64 * kFewLines ? fetch_lines<std::max<int>(4, kBytes / 128)>(ahead, step)
                                      : fetch_lines<kFewLines>(ahead, step);
}

/// Of the tiles that widen their weights. They are tall, so that few rows need each weight once.
inline constexpr int kNarrowRows = HWY_TARGET <= HWY_AVX3 ? 8 : kPanelVectors == 2 ? 5 : 4;

/// The sums of those tiles. If they are so few that each would wait for its own latency, depths take turns at
/// several sets. That rounds differently, but a product of several tiles has none so low.
template <int kRows, int kVectors>
class SumSets {
 public:
  HWY_INLINE SumSets() { UNBENT_UNROLLED for (int set = 0; set < kSets; ++set) clear(sets_[set]); }

  /// Adds the products of the floats that lie `offset` bytes into the rows.
  HWY_INLINE void add(int turn, const std::byte* const (&rows)[kRows], int64_t offset,
                      const Floats (&weights)[kVectors]) {
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r)
        ByLanes<Fma>::add(splat_word(rows[r] + offset), weights, sets_[turn % kSets][r]);
  }

  HWY_INLINE Floats total(int r, int v) const {
    Floats sum = sets_[0][r][v];
    UNBENT_UNROLLED for (int set = 1; set < kSets; ++set) sum += sets_[set][r][v];
    return sum;
  }

 private:
  static constexpr int kSets = 2 * kRows >= kNarrowRows ? 1 : kRows * kVectors <= 2 ? 4 : 2;

  Sums<kRows, kVectors> sets_[kSets];
};

/// The loop of most tiles. With several sets of float sums, successive depths take turns at them.
template <class RowDot, int kPanel, int kSets = 1, bool kGathers = false, int kRows, int kVectors>
HWY_INLINE void accumulate(const Strip& strip, RowsOf<const std::byte> a, const std::byte* b,
                           uintptr_t& ahead, Sums<kRows, kVectors>& sums) {
  constexpr int64_t kRowBytes = kPanel * kVectorBytes;
  Sums<kRows, kVectors> others[kSets];
  UNBENT_UNROLLED for (int set = 1; set < kSets; ++set) clear(others[set]);
  const std::byte* rows[kRows];
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] =
      kGathers ? *reinterpret_cast<const std::byte* const*>(a.row(r)) : a.row(r);
  const auto offset = [offsets = strip.offsets](int64_t k) { return kGathers ? offsets[k] : k * kWordBytes; };
  const int64_t depth = strip.depth;
  const int64_t ahead_step = strip.ahead_step;
  int64_t k = 0;
  for (; k + Tile::kTurn <= depth; k += Tile::kTurn, b += Tile::kTurn * kRowBytes, ahead += ahead_step) {
    fetch_weights<kRows, kPanel>(ahead, ahead_step);
    UNBENT_UNROLLED for (int step = 0; step < Tile::kTurn; ++step) {
      add_outer_product<RowDot>(rows, offset(k + step), b + step * kRowBytes,
                                step % kSets == 0 ? sums : others[step % kSets]);
    }
  }
  for (; k < depth; ++k, b += kRowBytes) add_outer_product<RowDot>(rows, offset(k), b, sums);
  UNBENT_UNROLLED for (int set = 1; set < kSets; ++set)
      for_each_sum(sums, [&](Floats& sum, int r, int v) HWY_ATTR { sum += others[set][r][v]; });
}

template <class RowDot, int kPanel, int kSets = 1, int kRows, int kVectors>
HWY_INLINE void accumulate_or_gather(const Strip& strip, RowsOf<const std::byte> a, const std::byte* b,
                                     uintptr_t& ahead, Sums<kRows, kVectors>& sums) {
  strip.offsets == nullptr ? accumulate<RowDot, kPanel, kSets>(strip, a, b, ahead, sums)
                           : accumulate<RowDot, kPanel, kSets, true>(strip, a, b, ahead, sums);
}

/// Last, as written: a small bias must survive terms that cancel.
template <int kRows, int kVectors>
HWY_INLINE void add_bias(const float* bias, Sums<kRows, kVectors>& sums) {
  if (bias == nullptr) return;
  for_each_sum(sums, [&](Floats& sum, int, int v) HWY_ATTR { sum += load_floats(bias + v * kFloatLanes); });
}

/// Makes each sum finish(sum, row, vector) * scale + bias.
template <int kRows, int kVectors, class Finish>
HWY_INLINE void scale_and_bias(const float* scales, const float* bias, Sums<kRows, kVectors>& sums,
                               Finish finish) {
  static constexpr float kZeros[kVectors * kFloatLanes] = {};
  if (bias == nullptr) bias = kZeros;
  for_each_sum(sums, [&](Words& sum, int r, int v) HWY_ATTR {
    sum = hn::MulAdd(finish(as_ints(sum), r, v), load_floats(scales + v * kFloatLanes),
                     load_floats(bias + v * kFloatLanes));
  });
}

template <bool kInSets>
struct FloatKernel {
  template <int kPanel, int kRows, int kVectors>
  static HWY_INLINE void multiply(const Strip& strip, RowsOf<const std::byte> a, uintptr_t& ahead,
                                  Sums<kRows, kVectors>& sums) {
    constexpr int kSets = !kInSets ? 1 : kRows == 1 && kPanel == 2 ? 4 : 2;
    clear(sums);
    accumulate_or_gather<ByLanes<Fma>, kPanel, kSets>(strip, a, strip.panel, ahead, sums);
    add_bias(strip.bias, sums);
  }
};

struct StridedKernel {
  /// Unlike Fma's assembly, this lets AVX-512 take an element straight from memory.
  struct Dot {
    static HWY_INLINE Words add(Words a, Words b, Words sum) { return hn::MulAdd(a, b, sum); }
  };

  template <int kPanel, int kRows, int kVectors>
  static HWY_INLINE void multiply(const Strip& strip, RowsOf<const std::byte> a, uintptr_t& /*ahead*/,
                                  Sums<kRows, kVectors>& sums) {
    constexpr int64_t kRowBytes = kPanel * kVectorBytes;
    clear(sums);
    const std::byte* rows[kRows];
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) rows[r] = a.row(r);
    const int64_t step = strip.a_step;
    int64_t offset = 0;
    HWY_UNROLL(4)
    for (const std::byte *b = strip.panel, *end = b + strip.depth * kRowBytes; b != end;
         b += kRowBytes, offset += step) {
      add_outer_product<ByLanes<Dot>>(rows, offset, b, sums);
    }
  }
};

/// The loop of a ByteKernel whose instruction takes a word to each lane.
template <class Dot>
struct ByWords {
  template <int kPanel, int kRows, int kVectors>
  static HWY_INLINE void add(const Strip& strip, RowsOf<const std::byte> a, const std::byte* b,
                             uintptr_t& ahead, Sums<kRows, kVectors>& sums) {
    accumulate_or_gather<ByLanes<Dot>, kPanel>(strip, a, b, ahead, sums);
  }
};

/// `Loop::add` adds the int32 products of the bytes as they are stored; the zero points are taken out here.
template <class Loop>
struct ByteKernel {
  template <int kPanel, int kRows, int kVectors>
  static HWY_INLINE void multiply(const Strip& strip, RowsOf<const std::byte> a, uintptr_t& ahead,
                                  Sums<kRows, kVectors>& sums) {
    const std::byte* zeros = strip.panel + kPanel * kVectorBytes;
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Words first = as_words(hn::Mul(as_ints(load_words(strip.panel, v)), splat_int(-strip.left_zero)));
      UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) sums[r][v] = first;
    }
    Loop::template add<kPanel>(strip, a, zeros + kPanel * kVectorBytes, ahead, sums);
    if (strip.has_zeros) {
      for_each_sum(sums, [&](Words& sum, int r, int v) HWY_ATTR {
        const Ints row_sum = as_ints(splat_word(a.row(r) + strip.depth * kWordBytes));
        sum = as_words(as_ints(sum) - hn::Mul(as_ints(load_words(zeros, v)), row_sum));
      });
    }
    if (strip.scales == nullptr) return;
    scale_and_bias(strip.scales, strip.bias, sums,
                   [](Ints sum, int, int) HWY_ATTR { return to_floats(sum); });
  }
};

/// In the compiler's own vectors, since Highway cannot multiply 64-bit integers.
template <class T>
struct WideKernel {
  static constexpr int64_t kBytes = std::max<int64_t>(kVectorBytes, sizeof(T));
  using Numbers [[gnu::vector_size(kBytes)]] = T;

  template <int kPanel, int kRows, int kVectors>
  static HWY_INLINE void multiply(const Strip& strip, RowsOf<const std::byte> a, uintptr_t& /*ahead*/,
                                  Sums<kRows, kVectors>& sums) {
    constexpr int kCount = kVectors * kVectorBytes / kBytes;
    Numbers totals[kRows][kCount] = {};
    for (int64_t k = 0; k < strip.depth; ++k) {
      UNBENT_UNROLLED for (int v = 0; v < kCount; ++v) {
        Numbers weights;
        std::memcpy(&weights, strip.panel + k * kPanel * kVectorBytes + v * kBytes, kBytes);
        UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) totals[r][v] +=
            reinterpret_cast<const T*>(a.row(r))[k] * weights;
      }
    }
    UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) {
      UNBENT_UNROLLED for (int v = 0; v < kCount; ++v)
          std::memcpy(static_cast<void*>(&sums[r][v * kVectors / kCount]), &totals[r][v], kBytes);
    }
  }
};

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
