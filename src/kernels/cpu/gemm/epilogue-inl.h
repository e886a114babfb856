// The epilogue for kernels of the current target. Include after <hwy/foreach_target.h>.

#if defined(UNBENT_GEMM_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef UNBENT_GEMM_EPILOGUE_INL_H
#undef UNBENT_GEMM_EPILOGUE_INL_H
#else
#define UNBENT_GEMM_EPILOGUE_INL_H
#endif

#include "kernels/cpu/gemm/epilogue.h"
#include "kernels/cpu/simd-inl.h"

/// An array of vectors stays in registers only if every loop over it is unrolled.
#define UNBENT_UNROLLED _Pragma("GCC unroll 32")

namespace unbent::kernels::HWY_NAMESPACE {

FinishRows finish_rows;

}  // namespace unbent::kernels::HWY_NAMESPACE

#endif
