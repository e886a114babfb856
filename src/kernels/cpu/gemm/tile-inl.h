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
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

}  // namespace unbent::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
