// Products of bytes, four to a lane of 32 bits. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_QUANTISED_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_QUANTISED_BYTES_INL_H
#undef UNBENT_QUANTISED_BYTES_INL_H
#else
#define UNBENT_QUANTISED_BYTES_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "kernels/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

HWY_INLINE Ints splat_int(int32_t value) { return hn::Set(IntTag(), value); }
HWY_INLINE Ints load_ints(const int32_t* from) { return hn::LoadU(IntTag(), from); }
HWY_INLINE Floats to_floats(Ints v) { return hn::ConvertTo(FloatTag(), v); }

HWY_INLINE Ints splat_bytes(const void* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return splat_int(word);
}

/// Int32 lanes in the type of floats. GCC 12 keeps integer vectors in memory from one turn of a loop to the
/// next.
using IntBits = Floats;

// Partial sums are two int16 to a lane: that of bytes 0 and 1, and that of bytes 2 and 3. The caller must
// keep each in range, through `add_partial` too; `total_of` then gives the exact sum.
#if HWY_TARGET <= HWY_AVX2

// Left to order these itself, the compiler runs out of registers.
HWY_INLINE Ints partial_products(Ints unsigned_bytes, Ints signed_bytes) {
  Ints partial;
  asm volatile("vpmaddubsw %2, %1, %0" : "=v"(partial.raw) : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
  return partial;
}

HWY_INLINE void add_partial(Ints partial, Ints& sum) {
  asm volatile("vpaddw %1, %0, %0" : "+v"(sum.raw) : "v"(partial.raw));
}

HWY_INLINE Ints total_of(Ints partial) {
  asm volatile("vpmaddwd %1, %0, %0" : "+v"(partial.raw) : "v"(splat_int(0x00010001).raw));
  return partial;
}

HWY_INLINE void add_total(Ints total, IntBits& sum) {
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(total.raw));
}

#else

template <int kByte>
HWY_INLINE Ints byte_product(Ints unsigned_bytes, Ints signed_bytes) {
  return hn::Mul(hn::And(hn::ShiftRight<8 * kByte>(unsigned_bytes), splat_int(0xff)),
                 hn::ShiftRight<24>(hn::ShiftLeft<24 - 8 * kByte>(signed_bytes)));
}

HWY_INLINE Ints partial_products(Ints unsigned_bytes, Ints signed_bytes) {
  return byte_product<0>(unsigned_bytes, signed_bytes) + byte_product<1>(unsigned_bytes, signed_bytes) +
         byte_product<2>(unsigned_bytes, signed_bytes) + byte_product<3>(unsigned_bytes, signed_bytes);
}

HWY_INLINE void add_partial(Ints partial, Ints& sum) { sum += partial; }
HWY_INLINE Ints total_of(Ints partial) { return partial; }
HWY_INLINE void add_total(Ints total, IntBits& sum) {
  sum = hn::BitCast(FloatTag(), hn::BitCast(IntTag(), sum) + total);
}

#endif

template <int kRows, int kVectors, class Visit>
HWY_INLINE void for_each_vector(Visit visit) {
  UNBENT_UNROLLED for (int r = 0; r < kRows; ++r) {
    UNBENT_UNROLLED for (int v = 0; v < kVectors; ++v) visit(r, v);
  }
}

/// Calls multiply(height, first row) to cover `rows`, with a height of 1 to kMost as a type.
template <int kMost, class Multiply>
HWY_INLINE void for_each_height(int64_t rows, Multiply multiply, int64_t row = 0) {
  for (; row + kMost <= rows; row += kMost) multiply(std::integral_constant<int, kMost>(), row);
  if constexpr (kMost > 1) for_each_height<kMost / 2>(rows, multiply, row);
}

/// Asks for memory that is needed later, and may not exist.
HWY_INLINE void fetch_ahead(const void* from, int64_t bytes) {
  prefetch(reinterpret_cast<uintptr_t>(from) + bytes);
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
