// What kernels that hold their sums in registers share. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_PRODUCT_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_PRODUCT_SUMS_INL_H
#undef UNBENT_PRODUCT_SUMS_INL_H
#else
#define UNBENT_PRODUCT_SUMS_INL_H
#endif

#include "kernels/cpu/product/tiles/tile.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

/// Of a float32 panel, which the convolutions that have no product read too.
inline constexpr int kPanelVectors = kFloatLanes >= 8 ? 2 : 4;
inline constexpr int64_t kPanelWidth = kPanelVectors * kFloatLanes;
inline constexpr int64_t kVectorBytes = kFloatLanes * kWordBytes;

/// Lanes of any kind, in the type of floats. GCC 12 keeps integer vectors in memory from one turn of a loop
/// to the next.
using Words = Floats;

template <int kRows, int kVectors>
using Sums = Words[kRows][kVectors];

HWY_INLINE Ints as_ints(Words words) { return hn::BitCast(IntTag(), words); }
HWY_INLINE Words as_words(Ints ints) { return hn::BitCast(FloatTag(), ints); }
HWY_INLINE Ints splat_int(int32_t value) { return hn::Set(IntTag(), value); }
HWY_INLINE Floats to_floats(Ints ints) { return hn::ConvertTo(FloatTag(), ints); }

/// Vector `v` of a panel's row.
HWY_INLINE Words load_words(const std::byte* row, int v) {
  return load_floats(reinterpret_cast<const float*>(row + v * kVectorBytes));
}

/// It need not be aligned.
HWY_INLINE Words splat_word(const void* from) {
  float word = 0;
  std::memcpy(&word, from, sizeof word);
  return splat(word);
}

/// Calls visit(sum, row, vector).
template <int kRows, int kVectors, class Visit>
HWY_INLINE void for_each_sum(Sums<kRows, kVectors>& sums, Visit visit) {
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) {
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) visit(sums[r][v], r, v);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void clear(Sums<kRows, kVectors>& sums) {
  for_each_sum(sums, [](Words& sum, int, int) HWY_ATTR { sum = splat(0); });
}

HWY_INLINE void add_product(Floats a, Floats b, Floats& sum) {
#if HWY_TARGET <= HWY_AVX2
  // Left to order these itself, the compiler runs out of registers.
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
