// Products of small integers with NEON and its extensions. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_PRODUCT_ARM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_PRODUCT_ARM_INL_H
#undef UNBENT_PRODUCT_ARM_INL_H
#else
#define UNBENT_PRODUCT_ARM_INL_H
#endif

#include "kernels/cpu/product/tiles/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_NEON

/// Signed bytes times signed ones. Each product fits 16 bits, though a sum of two may not.
struct Smull {
  static HWY_INLINE Words add(Words a, Words b, Words sum) {
    const int8x16_t x = vreinterpretq_s8_f32(a.raw);
    const int8x16_t y = vreinterpretq_s8_f32(b.raw);
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)));
    const int32x4_t high = vpaddlq_s16(vmull_high_s8(x, y));
    return as_words(as_ints(sum) + Ints(vpaddq_s32(low, high)));
  }
};

// These are assembly, since intrinsics would need every kernel compiled for more targets.

/// Signed bytes times signed ones.
struct Sdot {
  static HWY_INLINE Words add(Words a, Words b, Words sum) {
    asm volatile(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
                 : "+w"(sum.raw)
                 : "w"(a.raw), "w"(b.raw));
    return sum;
  }
};

/// The loop of a ByteKernel for usmmla, which takes eight depths of two unsigned rows and two signed columns,
/// and gives their 2 x 2 sums.
struct UsmmlaPairs {
  template <int kPanel, int kRows, int kVectors>
  static HWY_INLINE void add(const Strip& strip, RowsOf<const std::byte> a, const std::byte* b,
                             uintptr_t& ahead, Sums<kRows, kVectors>& sums) {
    constexpr int kPairs = (kRows + 1) / 2;
    const auto* first = reinterpret_cast<const uint8_t*>(a.data);
    // Until the end, each two rows of `squares` hold the 2 x 2 sums of two rows of the result.
    Sums<2 * kPairs, kVectors> squares;
    for_each_sum(squares, [&](Words& square, int r, int v) HWY_ATTR {
      square = halves(sums[r / 2 * 2][v], sums[std::min(r | 1, kRows - 1)][v], r % 2);
    });
    for (const uint8_t* end = first + strip.depth * kWordBytes; first != end;
         first += 8, b += 2 * kPanel * kVectorBytes, ahead += strip.ahead_step / 2) {
      prefetch(ahead);
      uint8x16_t rows[kPairs];
      UNBENT_UNROLLED for (int pair = 0; pair < kPairs; ++pair) {
        rows[pair] = vcombine_u8(vld1_u8(first + 2 * pair * a.stride),
                                 vld1_u8(first + std::min(2 * pair + 1, kRows - 1) * a.stride));
      }
      UNBENT_UNROLLED for (int i = 0; i < 2 * kVectors; ++i) {
        const Words columns = load_words(b, i);
        UNBENT_UNROLLED for (int pair = 0; pair < kPairs; ++pair) squares[2 * pair + i % 2][i / 2] =
            usmmla(rows[pair], columns, squares[2 * pair + i % 2][i / 2]);
      }
    }
    for_each_sum(sums, [&](Words& sum, int r, int v)
                           HWY_ATTR { sum = halves(squares[r / 2 * 2][v], squares[r | 1][v], r % 2); });
  }

  static HWY_INLINE Words usmmla(uint8x16_t rows, Words columns, Words sum) {
    asm volatile(".arch armv8.2-a+i8mm\n\tusmmla %0.4s, %1.16b, %2.16b"
                 : "+w"(sum.raw)
                 : "w"(rows), "w"(columns.raw));
    return sum;
  }

  /// The lower halves of two vectors, or the upper ones.
  static HWY_INLINE Words halves(Words first, Words second, int which) {
    return which == 0 ? hn::ConcatLowerLower(FloatTag(), second, first)
                      : hn::ConcatUpperUpper(FloatTag(), second, first);
  }
};

#endif

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
