// What kernels that hold their sums in registers share. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_GEMM_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_GEMM_TILE_INL_H
#undef UNBENT_GEMM_TILE_INL_H
#else
#define UNBENT_GEMM_TILE_INL_H
#endif

#include "kernels/cpu/gemm/block.h"
#include "kernels/cpu/simd-inl.h"

/// An array of vectors stays in registers only if every loop over it is unrolled.
#define UNBENT_UNROLLED _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace unbent::kernels::HWY_NAMESPACE {

inline constexpr int kPanelVectors = kFloatLanes >= 8 ? 2 : 4;
inline constexpr int64_t kPanelWidth = kPanelVectors * kFloatLanes;

FinishRows finish_rows;

HWY_INLINE void add_product(Floats a, Floats b, Floats& sum) {
#if HWY_TARGET == HWY_AVX2
  // Left to order these itself, the compiler runs out of registers.
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#elif HWY_TARGET <= HWY_AVX3
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// Whether this target has a variant with VNNI. Its two instructions are assembly, which spares compiling
/// every kernel for two more targets. They add, to each int32 lane of `sum`, the products of its parts.
inline constexpr bool kMayHaveVnni = HWY_TARGET <= HWY_AVX2;

#if HWY_TARGET <= HWY_AVX3
#define UNBENT_VNNI(name, sum, a, b) asm volatile(name " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#elif HWY_TARGET == HWY_AVX2
#define UNBENT_VNNI(name, sum, a, b) asm volatile("%{vex%} " name " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#endif

#ifdef UNBENT_VNNI
HWY_INLINE Floats add_int16_dots(Floats a, Floats b, Floats sum) {
  UNBENT_VNNI("vpdpwssd", sum.raw, a.raw, b.raw);
  return sum;
}

HWY_INLINE Floats add_byte_dots(Ints unsigned_bytes, Ints signed_bytes, Floats sum) {
  UNBENT_VNNI("vpdpbusd", sum.raw, unsigned_bytes.raw, signed_bytes.raw);
  return sum;
}
#undef UNBENT_VNNI
#else
Floats add_int16_dots(Floats a, Floats b, Floats sum);
Floats add_byte_dots(Ints unsigned_bytes, Ints signed_bytes, Floats sum);
#endif

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
